"""Each module has a docstring that titles it, and `run(bench)`."""
