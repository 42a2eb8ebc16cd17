"""What the answer is: certified evaluation of the spec, rounding, cases and golden vectors."""
