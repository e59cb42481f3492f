"""Request bodies and lists of messages, in any wire's form: one, a JSON list of them, or one a line."""

from collections.abc import Iterable, Iterator

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json, Object
from turnstore_projections.payloads.compare import detect_wire
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.base import Wire
from turnstore_projections.wires.json_access import obj, string, without

from .outline import UNKNOWN_MODEL, Entry, Outline, Reading
from .records import Record, at

NAME = "messages"

_HISTORIES = ("messages", "input", "contents")
_STREAMING = ("stream", "stream_options")
# What counts as a setting where `messages` comes with no model: a Converse body, or a line of a data set.
_SETTINGS = frozenset(
    {"system", "tools", "tool_choice", "thinking", "parallel_tool_calls", "response_format", "functions"}
    | {"toolConfig", "inferenceConfig", "additionalModelRequestFields", "additionalModelResponseFieldPaths"}
    | {"guardrailConfig", "outputConfig", "performanceConfig", "promptVariables", "requestMetadata", "serviceTier"}
)


def recognises(value: Json) -> bool:
    return _is_conversation(value) or _is_message(value) or (isinstance(value, list) and _holds_several(value))


def read(records: Iterable[Record], reading: Reading) -> list[Outline]:
    """The first conversation has the file's name for its id, and the later ones that name and -2, -3 and so on."""
    name, outlines = reading.id or reading.path.stem, []
    for number, (where, value, places) in enumerate(_conversations(list(records)), 1):
        with at(where):
            outlines.append(_outline(name if number == 1 else f"{name}-{number}", value, where, places, reading))
    if any(outline.profile.model == UNKNOWN_MODEL for outline in outlines):
        reading.report.notes.append(f"No model is named, so the profile's is {UNKNOWN_MODEL!r}.")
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


def _conversations(records: list[Record]) -> Iterator[tuple[str, Json, list[str]]]:
    """Where each is, its value, and the lines of its messages if they have their own."""
    if _is_message(records[0].value):
        yield records[0].where, [record.value for record in records], [record.where for record in records]
        return
    for where, value in records:
        if isinstance(value, list) and _holds_several(value):
            yield from ((f"conversation {number:,}", each, []) for number, each in enumerate(value, 1))
        else:
            yield where, value, []


def _outline(id: str, value: Json, where: str, places: list[str], reading: Reading) -> Outline:
    wire = wire_named(reading.wire or detect_wire(value))
    given = value if isinstance(value, dict) else {wire.history_key: value}
    if wire.history_key not in given:
        raise InvalidInput(f"A body on the wire {wire.name} needs {wire.history_key!r}.", "Check the wire.")
    model = string(given.get("model") or given.get("modelId"))
    metadata = _labels(wire, given) if not model else {}
    if any(given.get(name) for name in _STREAMING):
        reading.leave_out("the stream setting, which belongs to one request and not to a profile")
    head, history = wire.split(without(given, (*metadata, *_STREAMING, "modelId")))
    profile = Profile(
        wire=wire.name,
        model=reading.model or model or UNKNOWN_MODEL,
        system=head.system,
        tools=head.tools,
        params=head.params,
    )
    entries: list[Entry] = []
    position = len(given[wire.history_key]) - len(history) if isinstance(given[wire.history_key], list) else 0
    for number, items in enumerate(wire.group(history)):
        place = places[position] if places else f"{where}, message {position + 1:,}"
        entries.append(Entry(str(number), entries[-1].key if entries else None, place, items))
        position += len(items)
    is_body = isinstance(value, dict) and not metadata and list(value) != ["messages"]
    known = is_body and profile.model == (model or reading.model)
    return Outline(id, profile, entries, metadata, prompt_known=known, by_position=True)


def _labels(wire: Wire, body: Object) -> Object:
    """The fields that a data set keeps beside its messages, and that a provider would refuse."""
    if wire.history_key != "messages" or "anthropic_version" in body:
        return {}
    return without(body, ("messages", *_SETTINGS, *wire.neutral_options))
