"""The suite: which cases a kernel gets."""
