"""The rule for changing a branch's metadata."""

from collections.abc import Mapping

from ..errors import InvalidInput
from ..format import events as ev
from ..jsonio import Json, Object, loads
from .draft import Draft
from .inputs import pack_metadata


def checked_changes(changes: Mapping[str, Json]) -> Object:
    """The changes as they will read once stored, so that a key such as a UUID finds its earlier value."""
    if changes is None:
        raise InvalidInput("The metadata is None.", "Pass a dict. To remove a key, give it the value None.")
    return dict(loads(pack_metadata(changes) or b"{}"))


def update(draft: Draft, current: bytes, changes: Object) -> Object:
    """Merges the changes into the current metadata, and returns the result. If that is no change, it adds no event."""
    merged = {**loads(current or b"{}"), **changes}
    merged = {key: value for key, value in merged.items() if value is not None or key not in changes}
    if (packed := pack_metadata(merged)) != current:
        draft.add(ev.MetadataUpdated, metadata=packed)
    return merged
