"""Stores what came of a recorded request."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from turnstore_projections.commands.draft import Draft
from turnstore_projections.commands.outcomes import end_request
from turnstore_projections.commands.replies import admit_reply
from turnstore_projections.errors import InvalidInput
from turnstore_projections.format.events import LogEvent
from turnstore_projections.format.recipes import request_id
from turnstore_projections.jsonio import dumps, loads
from turnstore_projections.recording.profiles import withhold
from turnstore_projections.recording.record import RecordedRequest, write_cut, write_reply
from turnstore_projections.wires import wire_named

from ..clients.decoding import decode
from ..clients.failures import REFUSED_CREDENTIAL, kept, scrub, with_error_scrubbed
from ..engine.context import Context
from ..log.branches import BranchRef
from .collector import outside_collection
from .following import ClueLeaver

Decide = Callable[[Draft], object]

logger = logging.getLogger("turnstore")


class Exchange(NamedTuple):
    """A request that is on disk. Its methods never raise: by then the provider has been paid for its answer."""

    context: Context
    ref: BranchRef
    recorded: RecordedRequest
    secrets: Callable[[], list[str]]
    leaver: ClueLeaver | None

    def finish(self, status: int, content: bytes, error: BaseException | None = None) -> None:
        """`content` is as much of the response as arrived, and `error` what ended it early."""
        self._write(lambda: self._outcome(status, content, error))

    def fail(self, error: BaseException) -> None:
        self._write(lambda: self._failure(type(error).__name__, b""))  # its text may quote the URL

    def _outcome(self, status: int, content: bytes, error: BaseException | None) -> Decide:
        if status >= 300:
            return self._failure(f"HTTP {status}", b"" if status in REFUSED_CREDENTIAL else content)
        wire = wire_named(self.recorded.profile.wire)
        try:
            response, whole = decode(wire, content)
            if (withheld := self.recorded.memo.described.withheld) and "tools" in response:  # Responses echoes them
                response = {**response, "tools": loads(withhold(dumps(response["tools"]), withheld))}
            admitted = admit_reply(wire, with_error_scrubbed(response, self.secrets), whole)
        except InvalidInput as problem:
            return self._failure(type(error).__name__ if error else problem.cause, content)
        return partial(write_reply if admitted.whole else write_cut, recorded=self.recorded, response=admitted)

    def _failure(self, error: str, content: bytes) -> Decide:
        secrets = self.secrets() + self.recorded.memo.described.withheld
        response = kept(content, secrets)
        request, text = self.recorded.request.point, scrub(error, secrets)
        return lambda draft: end_request(draft, request, "failed", error=text, response=response)

    def _write(self, outcome: Callable[[], Decide]) -> None:
        outside_collection(partial(self._store, outcome))

    def _store(self, outcome: Callable[[], Decide]) -> None:
        try:
            decide = outcome()
            events = self.context.journal.write(self.ref, partial(self._drafted, decide))
            if self.leaver and events:
                self.leaver.leave(self.ref, events)
        except Exception as error:
            logger.warning("The response to %s was not recorded: %r", request_id(self.recorded.request), error)

    def _drafted(self, decide: Decide, draft: Draft) -> list[LogEvent]:
        """The outcome's events, or none if the request has been redacted meanwhile and so must leave no clue."""
        decide(draft)
        redacted = draft.history.holds_erased and draft.past.event(self.recorded.request.point).erased
        return [] if redacted else draft.events
