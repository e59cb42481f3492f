"""Every error that turnstore raises. Each keeps its cause apart from its remedy, for a CLI or service to present."""


class TurnstoreError(Exception):
    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


class NotFound(TurnstoreError):
    """No such conversation, branch, point or request for this tenant and owner."""


class InvalidInput(TurnstoreError):
    """The call was refused, and nothing was written."""


class BranchBusy(TurnstoreError):
    """Another turn holds the branch."""


class Interrupted(TurnstoreError):
    """The turn was stopped or taken over, and can write no more."""


class StreamCut(TurnstoreError):
    """The stream ended before the reply did. Only its text is kept, marked partial."""


class TooManySteps(TurnstoreError):
    """The model gave no final reply within `max_steps` requests. Every step is stored."""


class Conflict(TurnstoreError):
    """The write contradicts something that is already stored."""


class PrefixBroken(TurnstoreError):
    """A fork's first request would not extend its parent's, and nothing recorded explains why."""


class CorruptLog(TurnstoreError):
    """A stored row is damaged or missing."""

    def __init__(self, cause: str, remedy: str = "Run `turnstore verify`, and restore from a backup.") -> None:
        super().__init__(cause, remedy)


class Erased(TurnstoreError):
    """The content was destroyed on request."""


class StoreUnavailable(TurnstoreError):
    """The database cannot be opened, read or written."""


class WrongKey(StoreUnavailable):
    """An encrypted store or bundle was given no key or another one, or a plain store was given one."""


class MissingExtra(TurnstoreError, ImportError):
    """A feature needs a package that is not installed."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        TurnstoreError.__init__(self, cause, remedy)
