"""The theorems, by subject. `ropespec.proofs.catalogue` lists them."""
