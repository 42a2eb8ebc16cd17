"""What a case is made of: a setting, a probe, the conditions of the call, and seeded draws."""
