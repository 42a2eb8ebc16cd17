"""The reference specification and test oracle for rotary position embedding."""

__version__ = "0.1.0"
