"""What an importer needs beyond a backend's: reading files of unknown shape, and checking them before it writes."""

from typing import NamedTuple

from turnstore_projections.commands.edits import FIRST_POINT
from turnstore_projections.commands.inputs import Input, admit
from turnstore_projections.payloads.compare import detect_wire
from turnstore_projections.payloads.profile import Profile, cache_key_for, stored_profile_for
from turnstore_projections.validation import MAX_NAME, check_optional_name
from turnstore_projections.wires.base import Wire
from turnstore_projections.wires.fitting import parse_arguments
from turnstore_projections.wires.json_access import (
    count,
    is_blank,
    is_objects,
    obj,
    objects,
    present,
    string,
    type_of,
    without,
)
from turnstore_projections.wires.neutral import Opaque, Role
from turnstore_projections.wires.openai_responses_calls import (
    is_call as is_responses_call,
    is_result as is_responses_result,
)

from .. import catalogue
from ..branch import Branch
from ..progress import Progress
from ..store import Store, context_of

__all__ = [
    "MAX_NAME",
    "CheckedMessage",
    "Opaque",
    "Progress",
    "Role",
    "Wire",
    "began_with",
    "check_message",
    "check_optional_name",
    "count",
    "detect_wire",
    "is_blank",
    "is_objects",
    "is_responses_call",
    "is_responses_result",
    "obj",
    "objects",
    "parse_arguments",
    "prepare_queries",
    "present",
    "string",
    "type_of",
    "without",
]


class CheckedMessage(NamedTuple):
    """`size` is in bytes. `withholds_reasoning` says that it has signed reasoning that will never be sent."""

    size: int
    withholds_reasoning: bool


def check_message(wire: Wire, message: Input) -> CheckedMessage:
    """Raises `InvalidInput` if `append` would refuse the message for its form. It writes nothing."""
    admitted = admit(wire, [message])[0]
    return CheckedMessage(len(admitted.data), admitted.facts.reasoning and admitted.foreign)


def began_with(store: Store, root: Branch, profile: Profile) -> bool:
    """Whether a conversation was created with this profile's model, system prompt, tools and cached settings."""
    first = root.events(limit=FIRST_POINT)[-1]
    return bool(first.data["prefix"] == stored_profile_for(profile, cache_key_for(store.tenant_name, root.id)).prefix)


def prepare_queries(store: Store) -> None:
    """Lists and indexes what has been imported so far, so that no user's list or search has to wait for that."""
    catalogue.prepare(context_of(store), store.tenant_name)
