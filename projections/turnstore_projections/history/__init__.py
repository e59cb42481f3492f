"""The fold of a branch's events, its snapshots, and the messages and changes that others read."""
