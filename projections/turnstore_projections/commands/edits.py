"""The rules for changing a branch outside a turn's own steps: appends, forks, compactions, rewinds and exclusions."""

from collections.abc import Mapping, Sequence

from ..errors import Conflict, InvalidInput, NotFound
from ..format import events as ev
from ..format.events import MessageAdded, ProfileStored
from ..history.fold import History
from ..jsonio import Json, dumps
from ..payloads.render import reasoning_readable
from ..validation import check_count, check_name
from ..wires import wire_named
from .draft import Draft
from .inputs import Annotated, IncomingMessage, admit, restated

FIRST_POINT = 2  # a conversation starts with its creation and its first profile
PARENT_HANDLES = "This call runs in the conversation that this one branched from. Its result is not available here."


def append(
    draft: Draft, profile: ProfileStored, messages: Sequence[IncomingMessage], turn: int = 0, repair: bool = False
) -> list[MessageAdded]:
    """Adds messages. With `repair`, unanswered calls are closed, and results with no call are kept out of requests."""
    added = []
    for message in messages:
        if repair and draft.is_late(message):
            added.append(draft.say(message, profile, turn))
            continue
        answers = draft.match(message) if repair and message.facts.results else None
        if message.aside or (repair and message.facts.results and answers is None):
            added.append(draft.say(message, profile, turn, "orphan"))
            continue
        if repair and draft.open and (not answers or message.facts.mixed):
            calls = draft.open.calls
            for index in [index for index in draft.open.waiting if index not in (answers or ())]:
                draft.close_call(calls[index][0], profile, turn, time=message.time)
        added.append(draft.say(message, profile, turn))
    return added


def pack_state(values: Mapping[str, Json] | None) -> dict[str, bytes]:
    """Named values as they are stored. One that is to be removed has no bytes."""
    if not isinstance(values, Mapping | None):
        raise InvalidInput(f"The state is of type {type(values).__name__}.", "Pass a dict of values by name.")
    named = ((check_name(name, "state's name"), value) for name, value in (values or {}).items())
    return {name: b"" if value is None else dumps(value, name) for name, value in named}


def set_state(draft: Draft, values: Mapping[str, bytes]) -> None:
    for name, value in values.items():
        draft.add(ev.StateSet, name=name, value=value)


def fork(
    draft: Draft,
    profile: ProfileStored | None,
    boundary: str | None,
    results: Mapping[str, Json] | None,
    metadata: bytes,
    helper: bool = False,
) -> None:
    """The first events of a fork. The draft's history is the parent's at the fork point."""
    history = draft.history
    stored_profile = history.active
    if boundary is not None:
        _check_continuable(history, stored_profile)
    draft.add(
        ev.BranchForked,
        id=draft.branch,
        parent=history.branch,
        profile=stored_profile.point,
        deliberate=profile is not None,
        helper=helper,
        metadata=metadata,
    )
    if profile is not None:
        stored_profile = draft.store(profile)
        draft.add(ev.ProfileAdopted, profile=stored_profile.point)
    draft.close_calls(stored_profile, note=PARENT_HANDLES, results=results)
    if boundary is not None:
        draft.say(_user_text(stored_profile, boundary, "boundary"), stored_profile, kind="boundary")


def _check_continuable(history: History, profile: ProfileStored) -> None:
    wire = wire_named(profile.wire)
    for point in reversed(history.entries):
        message = history.message(point)
        if message.wire != profile.wire or message.kind == "context" or not wire.awaits_reply(message.role):
            break
    else:
        point = FIRST_POINT
    if history.entries and point != history.entries[-1]:
        raise InvalidInput(
            f"On the {wire.name} wire only the model may speak after the message at point {history.entries[-1]}.",
            f"The nearest point that a fork can continue from is {point}.",
        )


def check_point(point: int) -> int:
    if check_count(point, "point") < FIRST_POINT:
        raise InvalidInput(f"Point {point} comes before the history starts.", f"The nearest is {FIRST_POINT}.")
    return point


def check_reached(draft: Draft, point: int) -> None:
    if point > draft.history.point:
        raise no_such_point(draft.branch, point, draft.history.point)


def no_such_point(branch: str, point: int, head: int) -> NotFound:
    return NotFound(f"Branch {branch!r} has no point {point}.", f"Its head is point {head}.")


def compact(draft: Draft, summary: str | Annotated, through: int | None, as_of: int | None) -> MessageAdded:
    """Adds a summary. `as_of` is the head at which its source was read, which by default is taken to be `through`."""
    history = draft.history
    through = history.point if through is None else check_count(through, "point")
    as_of = through if as_of is None else max(check_count(as_of, "point"), through)
    check_reached(draft, as_of)
    for edit in history.edits:
        if edit.cause != "compaction" and edit.touches <= through and as_of < edit.point:
            raise Conflict(
                f"What the summary covers was changed by the {edit.cause} at point {edit.point}.",
                "Write the summary again, from the history as it is now, and pass the head that you read as `as_of`.",
            )
    if through < history.compacted_through:
        raise Conflict(
            f"The history is already compacted through point {history.compacted_through}, past point {through}.",
            "Drop this summary, or write one that runs through a later point.",
        )
    through = _before_split_calls(history, through)
    start, stop = history.covered_by(through)
    if start == stop:
        raise InvalidInput(f"There is nothing to compact through point {through}.", "Name a later point.")
    profile = history.active
    _check_tool_loop(history, profile, stop)
    return draft.say(_user_text(profile, summary, "summary"), profile, kind="summary", through=through)


def _before_split_calls(history: History, through: int) -> int:
    """Moves the end of a summary back ahead of a call, if it would part that call from a result."""
    start, stop = history.covered_by(through)
    entries = history.entries
    if stop < len(entries) and history.message(entries[stop]).answers:
        while not history.message(entries[stop]).calls:
            stop -= 1
        return history.place(entries[stop]) - 1
    if history.open and start < stop == len(entries):
        return history.place(history.open.point) - 1
    return through


def _check_tool_loop(history: History, profile: ProfileStored, kept_from: int) -> None:
    """Refuses a compaction that would void the signed reasoning which a running tool loop still needs."""
    for point in reversed(history.entries[kept_from:] if profile.binding else ()):
        message = history.message(point)
        if not (message.calls or message.answers or message.traits & ev.REMINDER):
            return
        if message.traits & ev.REASONING and reasoning_readable(message, history, profile):
            raise Conflict(
                f"The tool loop that is running depends on the signed reasoning at point {point}.",
                "Compact through its latest result, or after the model's final reply.",
            )


def rewind(draft: Draft, to: int) -> None:
    """Returns to the history at a point. The rest of the draft builds on that, and queued input goes on waiting."""
    check_reached(draft, to)
    then = draft.past.history_at(to)
    draft.add(ev.BranchRewound, to=then.point)
    profile = then.active
    waiting = list(map(draft.history.message, draft.history.queue))
    then.point, then.turn, then.inherited, then.queue = draft.history.point, None, 0, []
    draft.history, draft.open = then, then.open
    draft.close_calls(profile)
    for message in waiting:
        draft.say(restated(message), profile, kind="queued")


def exclude(draft: Draft, point: int) -> None:
    history = draft.history
    if history.open and point in history.visible()[len(history.entries) - 1 :]:
        raise InvalidInput(f"The message at point {point} has tool calls open.", "Answer them, then exclude it.")
    if point not in history.entries or point in history.blanked:
        raise NotFound(
            f"The model sees no message at point {point}.", "Take the point from the branch's current messages."
        )
    draft.add(ev.MessageExcluded, message=point)


def _user_text(profile: ProfileStored, text: str | Annotated, what: str) -> IncomingMessage:
    if not isinstance(text.message if isinstance(text, Annotated) else text, str):
        raise InvalidInput(f"The {what} is of type {type(text).__name__}.", "Pass it as a str.")
    return admit(wire_named(profile.wire), [text])[0]
