"""Verified reads and guarded writes of a branch, its cached fold, and the leases of its turns."""
