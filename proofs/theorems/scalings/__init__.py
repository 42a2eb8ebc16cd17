"""The frequency ladder, and what each scaling does to it."""
