"""What folding a stream takes on every wire."""

from ..jsonio import Json, Object

STREAM_ERROR = "stream_error"  # where a folded response keeps the error that ended its stream
END_MARKER: Object = {"object": "[DONE]"}  # stands among a stream's events for its last line, `data: [DONE]`


class Joiner:
    """Grows string and list fields by fragments in linear time. The fields are whole only after `finish`."""

    def __init__(self) -> None:
        self._fields: dict[tuple[int, str], tuple[Object, list[Json]]] = {}

    def add(self, target: Object, key: str, fragment: Json) -> None:
        """Appends a string or a list. Any other value replaces the field, and null never replaces anything."""
        if not isinstance(fragment, str | list):
            if fragment is not None or key not in target:
                self._fields.pop((id(target), key), None)
                target[key] = fragment
            return
        if (id(target), key) not in self._fields:
            start = target.setdefault(key, None)
            self._fields[id(target), key] = target, [start] if isinstance(start, str | list) else []
        self._fields[id(target), key][1].append(fragment)

    def finish(self) -> None:
        for (_, key), (target, fragments) in self._fields.items():
            if all(isinstance(fragment, str) for fragment in fragments):
                target[key] = "".join(fragments)
            else:  # some servers send thinking as blocks, and then the answer as plain text, in one field
                target[key] = [element for fragment in fragments for element in _elements(fragment)]


def overlay(target: Object, update: Object) -> None:
    """Takes the latest value of each field. Later events often repeat a field as null."""
    for key, value in update.items():
        if value is not None or key not in target:
            target[key] = value


def in_order(indexed: dict[int, Object]) -> list[Object]:
    return [indexed[index] for index in sorted(indexed)]


def _elements(fragment: Json) -> list[Json]:
    if isinstance(fragment, list):
        return fragment
    return [{"type": "text", "text": fragment}] if fragment else []
