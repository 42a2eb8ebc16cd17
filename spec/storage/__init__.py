"""Where a tensor's elements lie in memory, and the rules for reaching them."""
