"""Request bodies and lists of messages, in any wire's form: one, a JSON list of them, or one a line."""

from collections.abc import Iterable, Iterator

from .. import InvalidInput, Profile
from ..extend import Json, Object, dumps, wire_named
from ..extend.importing import Wire, detect_wire, obj, string, without
from .outline import UNKNOWN_MODEL, ImportSource, Outline, SourceEntry
from .records import FileRecord, at

NAME = "messages"

_HISTORIES = ("messages", "input", "contents")
_SAID = ("content", "parts", "tool_calls", "function_call", "type")
_LABEL = 1024  # bytes
_QUOTE = 20  # A text repeats another that it has within it, if that has so many characters.
_STREAMING = ("stream", "stream_options")
# These fields count as settings where `messages` comes with no model, as in a Converse body or a line of a data set.
_SETTINGS = frozenset(
    {"system", "tools", "tool_choice", "thinking", "parallel_tool_calls", "response_format", "functions"}
    | {"toolConfig", "inferenceConfig", "additionalModelRequestFields", "additionalModelResponseFieldPaths"}
    | {"guardrailConfig", "outputConfig", "performanceConfig", "promptVariables", "requestMetadata", "serviceTier"}
)


def recognises(value: Json) -> bool:
    return _is_conversation(value) or _is_message(value) or (isinstance(value, list) and _holds_several(value))


def read(records: Iterable[FileRecord], source: ImportSource) -> list[Outline]:
    """The first conversation has the file's name for its id, and the later ones that name and -2, -3 and so on."""
    name, outlines = source.id or source.path.stem, []
    for number, (where, value, places) in enumerate(_conversations(list(records)), 1):
        with at(where):
            outlines.append(_outline(name if number == 1 else f"{name}-{number}", value, where, places, source))
    if any(outline.profile.model == UNKNOWN_MODEL for outline in outlines):
        source.report.notes.append(f"No model is named, so the profile's is {UNKNOWN_MODEL!r}.")
    return outlines


def _is_message(value: Json) -> bool:
    """Much else has a `role` or `parts`, such as a list of users, or another program's record of a message."""
    fields = obj(value).keys()
    if "role" in fields:
        return len(fields) == 1 or not fields.isdisjoint(_SAID)
    return fields == {"parts"} or ("type" in fields and not fields.isdisjoint(("call_id", "encrypted_content")))


def _is_conversation(value: Json) -> bool:
    if isinstance(value, list):
        return any(map(_is_message, value))
    body = obj(value)
    histories = [history for key in _HISTORIES if isinstance(history := body.get(key), list)]
    if "model" in body and "input" in body:
        return True
    return any(not history or _is_conversation(history) for history in histories)


def _holds_several(values: list[Json]) -> bool:
    return bool(values) and not _is_message(values[0]) and _is_conversation(values[0])


def _conversations(records: list[FileRecord]) -> Iterator[tuple[str, Json, list[str]]]:
    """Yields each conversation's place in the file, its value, and its messages' lines if each has its own."""
    if _is_message(records[0].value):
        yield records[0].where, [record.value for record in records], [record.where for record in records]
        return
    for where, value in records:
        if isinstance(value, list) and _holds_several(value):
            yield from ((f"conversation {number:,}", each, []) for number, each in enumerate(value, 1))
        else:
            yield where, value, []


def _outline(id: str, value: Json, where: str, places: list[str], source: ImportSource) -> Outline:
    wire = wire_named(source.wire or detect_wire(value))
    given = value if isinstance(value, dict) else {wire.history_key: value}
    if wire.history_key not in given:
        raise InvalidInput(f"A body on the wire {wire.name} needs {wire.history_key!r}.", "Check the wire.")
    model = string(given.get("model") or given.get("modelId"))
    metadata = _labels(wire, given) if not model else {}
    if any(given.get(name) for name in _STREAMING):
        source.leave_out("the stream setting, which belongs to one request and not to a profile")
    head, history = wire.split(without(given, (*metadata, *_STREAMING, "modelId")))
    profile = Profile(
        wire=wire.name,
        model=source.model or model or UNKNOWN_MODEL,
        system=head.system,
        tools=head.tools,
        params=head.params,
    )
    entries: list[SourceEntry] = []
    position = len(given[wire.history_key]) - len(history) if isinstance(given[wire.history_key], list) else 0
    for number, items in enumerate(wire.group(history)):
        place = places[position] if places else f"{where}, message {position + 1:,}"
        entries.append(SourceEntry(str(number), entries[-1].key if entries else None, place, items))
        position += len(items)
    is_body = isinstance(value, dict) and not metadata and list(value) != ["messages"]
    known = is_body and profile.model == (model or source.model)
    texts = [text for entry in entries for text in _texts_in(entry.message)] if metadata else []
    quoted = {name: field for name, field in metadata.items() if _quotes(field, texts)}
    labels = without(metadata, (*quoted,))
    return Outline(
        id, profile, entries, labels, prompt_known=known, by_position=True, named_by_file=True, quoted=quoted
    )


def _within(value: Json) -> Iterator[Json]:
    """The value, and all that is nested in it."""
    pending = [value]
    while pending:
        yield (inner := pending.pop())
        pending += inner.values() if isinstance(inner, dict) else inner if isinstance(inner, list) else ()


def _texts_in(items: Json) -> Iterator[str]:
    fields = (obj(inner).get(name) for inner in _within(items) for name in ("content", "text"))
    return (text.strip() for text in fields if isinstance(text, str) and text.strip())


def _quotes(field: Json, texts: list[str]) -> bool:
    """Whether a field holds messages of its own, as a rejected answer does, or repeats the text of one.

    A long field is no label, and is taken to quote one without a search.
    """
    if len(dumps(field, "metadata")) > _LABEL:
        return True
    for inner in _within(field):
        if _is_message(inner):
            return True
        if isinstance(inner, str) and any(_repeats(inner.strip(), text) for text in texts):
            return True
    return False


def _repeats(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return shorter in longer if len(shorter) >= _QUOTE else shorter == longer


def _labels(wire: Wire, body: Object) -> Object:
    """Returns the fields that a data set keeps beside its messages, and that a provider would refuse."""
    if wire.history_key != "messages" or "anthropic_version" in body:
        return {}
    return without(body, ("messages", *_SETTINGS, *wire.neutral_options))
