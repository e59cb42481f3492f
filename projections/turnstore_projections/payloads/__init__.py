"""From a profile and a history to the bytes of a request, and the comparison of two requests."""
