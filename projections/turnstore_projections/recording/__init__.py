"""Requests that another program built, turned into events that hold only what is new in each.

`bodies` cuts a body into pieces, `profiles` describes the bytes around them, `alignment` finds the pieces among the
branch's messages, and `record` drafts the events. `similarity` says when two messages are the same, and `copies` finds
what an erasure must also destroy. `edits` spares a new profile for a field that no cache depends on. `clues` finds the
conversation of a request that names none, and `side_calls` tells which requests are not part of its dialogue.
"""

from .copies import copies_of

__all__ = ["copies_of"]
