"""One call of a kernel, and one case: from a vector to a finding."""
