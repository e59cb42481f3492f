"""Proving what was sent, explaining what it cost, moving it and forgetting it."""
