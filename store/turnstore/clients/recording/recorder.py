"""Stores a call's request on the branch that it belongs to, and then what came of it."""

import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from turnstore_projections import events as ev
from turnstore_projections.draft import Draft
from turnstore_projections.errors import InvalidInput, TurnstoreError
from turnstore_projections.jsonio import dumps, parse
from turnstore_projections.observed.writing import Recorded, write_cut, write_reply
from turnstore_projections.responses import admit_reply
from turnstore_projections.wires import wire_named

from ...journal import Journal
from ...log.branches import Ref
from ..decoding import decode
from ..failures import scrub, secrets_of
from .lines import Lines
from .routes import route_of
from .settings import Settings

logger = logging.getLogger("turnstore")


class Exchange(NamedTuple):
    """A request that is on disk. Its methods never raise: by then the provider has been paid for its answer."""

    journal: Journal
    ref: Ref
    recorded: Recorded
    secrets: Callable[[], list[str]]

    def finish(self, status: int, content: bytes, error: BaseException | None = None) -> None:
        """`content` is as much of the response as arrived, and `error` what ended it early."""
        if status >= 300:
            # A refusal of the credential quotes it in forms that no rule can foresee.
            return self._failed(f"HTTP {status}", b"" if status in (401, 403) else content)
        wire = wire_named(self.recorded.setup.wire)
        try:
            response, whole = decode(wire, content)
            reply, raw = admit_reply(wire, response)
        except InvalidInput as problem:
            return self._failed(type(error).__name__ if error else problem.cause, content)
        if whole:
            return self._write(partial(write_reply, recorded=self.recorded, reply=reply))
        return self._write(partial(write_cut, recorded=self.recorded, reply=reply, raw=raw))

    def fail(self, error: BaseException) -> None:
        self._failed(type(error).__name__, b"")  # its text may quote the URL

    def _failed(self, error: str, content: bytes) -> None:
        response, secrets = b"", self.secrets() + self.recorded.memo.described.withheld
        with suppress(InvalidInput):
            response = dumps(parse(scrub(content.decode(errors="replace"), secrets), "response"))
        fields = (self.recorded.request.point, "failed", scrub(error, secrets), None, response)
        self._write(lambda draft: draft.add(ev.Unanswered, *fields))

    def _write(self, decide: Callable[[Draft], object]) -> None:
        try:
            self.journal.write(self.ref, decide)
        except TurnstoreError as error:
            logger.warning(
                "The response to %s@%d was not recorded: %s", self.ref.id, self.recorded.request.point, error
            )


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lines = settings, Lines()

    def prepare(self, method: str, url: str, headers: Mapping[str, str]) -> Callable[[bytes], Exchange] | None:
        """What records this request's body, or None if it is no model call. Only the former touches the database."""
        settings = self._settings.in_context()
        route = route_of(method, url, headers, settings.agent or "default", settings.account or "default")
        if route is None:
            return None
        journal = settings.journal
        if journal is None or settings.branch is None:
            message = "A model call was not recorded: name its branch with recording() or recording_to()."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

        def begin(body: bytes) -> Exchange:
            ref, recorded = self._lines.record(journal, settings, route, body)
            return Exchange(journal, ref, recorded, partial(secrets_of, url, headers))

        return begin
