"""Branches and requests for a person to read, as the viewer shows them."""
