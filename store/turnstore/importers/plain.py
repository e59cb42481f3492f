"""Request bodies and lists of messages, in any wire's form: one, a JSON list of them, or one a line."""

from collections.abc import Iterable, Iterator

from .. import InvalidInput, Profile
from ..extend import Json, Object, wire_named
from ..extend.importing import Wire, detect_wire, obj, string, without
from .outline import UNKNOWN_MODEL, ImportSource, Outline, SourceEntry
from .records import FileRecord, at

NAME = "messages"

_HISTORIES = ("messages", "input", "contents")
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
    return any(key in obj(value) for key in ("role", "parts", "call_id", "encrypted_content"))


def _is_conversation(value: Json) -> bool:
    if isinstance(value, list):
        return any(map(_is_message, value))
    body = obj(value)
    return any(isinstance(body.get(key), list) for key in _HISTORIES) or ("model" in body and "input" in body)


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
    return Outline(id, profile, entries, metadata, prompt_known=known, by_position=True)


def _labels(wire: Wire, body: Object) -> Object:
    """Returns the fields that a data set keeps beside its messages, and that a provider would refuse."""
    if wire.history_key != "messages" or "anthropic_version" in body:
        return {}
    return without(body, ("messages", *_SETTINGS, *wire.neutral_options))
