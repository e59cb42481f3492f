"""Joins the pieces in which Vertex streams a function call, when `streamFunctionCallArguments` asks for that."""

import re

from ..jsonio import MAX_DEPTH, Json, Object, loads
from .gemini_fields import camel
from .json_access import obj, objects, present, string, without

UNFINISHED = "willContinue"  # This stays on a call that was cut short, or whose pieces make no sense.

_PIECES = ("partialArgs", UNFINISHED)
# The steps of RFC 9535 that name one place: .name, [0], ['name'] and ["name"].
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")

Path = tuple[str | int, ...]


def is_in_pieces(call: Json) -> bool:
    return any(map(camel(obj(call)).get, _PIECES))


def joined_calls(parts: list[Object]) -> list[Object]:
    """The parts, with each run of a call's pieces as the one part that an unstreamed response would have."""
    runs: list[list[Object]] = []
    growing: list[Object] | None = None
    for part in parts:
        call = camel(part).get("functionCall")
        if growing is not None and isinstance(call, dict) and not call.get("name"):
            growing.append(part)
        else:
            runs.append([part])
            growing = growing if call is None else runs[-1]
        if call is not None and not camel(obj(call)).get(UNFINISHED):
            growing = None
    return [_one_call(run) if is_in_pieces(camel(run[0]).get("functionCall")) else run[0] for run in runs]


def _one_call(run: list[Object]) -> Object:
    part: Object = {}
    call: Object = {}
    pieces: list[Object] = []
    for step in map(camel, run):
        update = camel(step["functionCall"])
        part |= present(step)
        call |= present(without(update, _PIECES))
        pieces += objects(update.get("partialArgs"))
    try:
        call["args"] = obj(call.get("args")) | _arguments(pieces)
    except (ValueError, TypeError, LookupError):
        call |= {"partialArgs": pieces, UNFINISHED: True}
    return {**part, "functionCall": call | present({UNFINISHED: update.get(UNFINISHED)})}


def _arguments(pieces: list[Object]) -> Object:
    """Raises one of Python's own errors where a piece names a place that cannot be."""
    values: dict[Path, list[Json]] = {}
    for piece in map(camel, pieces):
        fragments = values.setdefault(_path(string(piece.get("jsonPath"))), [])
        fragments += (piece[key] for key in ("stringValue", "numberValue", "boolValue") if piece.get(key) is not None)
    arguments: Object = {}
    for path, fragments in values.items():
        is_text = fragments and isinstance(fragments[0], str)
        _put(arguments, path, "".join(fragments) if is_text else _scalar(fragments))
    return arguments


def _scalar(fragments: list[Json]) -> Json:
    """Every number travels as a double, which google-genai reads as a float even where it is whole."""
    value = fragments[-1] if fragments else None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _path(text: str) -> Path:
    steps = list(_STEP.finditer(text))
    if not 0 < len(steps) < MAX_DEPTH or "$" + "".join(step[0] for step in steps) != text:
        raise ValueError(text)
    return tuple(int(step[2]) if step[2] else step[1] or _unquoted(step[3] or step[4] or "") for step in steps)


def _unquoted(name: str) -> str:
    as_json = re.sub(r"""\\.|\"""", lambda found: {"\\'": "'", '"': '\\"'}.get(found[0], found[0]), name)
    return string(loads(f'"{as_json}"'.encode()))


def _put(holder: Json, path: Path, value: Json) -> None:
    step, rest = path[0], path[1:]
    if not isinstance(holder, list if isinstance(step, int) else dict):
        raise TypeError(step)
    new = value if not rest else [] if isinstance(rest[0], int) else {}
    if isinstance(holder, dict):
        holder.setdefault(step, new)
    elif step == len(holder):
        holder.append(new)
    inner = holder[step]  # type: ignore[index]
    if rest:
        _put(inner, rest, value)
