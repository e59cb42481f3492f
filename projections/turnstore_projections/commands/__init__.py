"""The rules: which events each command may add to a branch."""
