"""Requests that another program built, turned into events that hold only what is new in each.

`bodies` cuts a body into pieces, `setups` describes the bytes around them, `alignment` finds the pieces among the
branch's messages, and `writing` drafts the events.
"""

from .copies import copies_of

__all__ = ["copies_of"]
