"""The suite: which cases a kernel gets, and each case's inputs and reference results."""
