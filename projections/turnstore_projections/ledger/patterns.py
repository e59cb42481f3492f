"""The known ways to waste a prompt cache: how each is recognised, and what to do about it."""

from typing import NamedTuple

from .caches import CACHE_KEY
from .scopes import HeadDigests, tools_in, with_sorted_keys, without_times_and_ids


class Pattern(NamedTuple):
    title: str
    remedy: str


PATTERNS = {
    "volatile_system": Pattern(
        "A time or an id in the system prompt",
        "Keep the system prompt the same for every request, and pass what varies as the turn's context or a message.",
    ),
    "system_changed": Pattern(
        "The system prompt changed during a conversation",
        "Let a conversation keep the prompt that it began with, and add what is new as a message at the end.",
    ),
    "tools_reordered": Pattern("The tools came in another order", "Sort the tools by name before you send them."),
    "tools_added": Pattern(
        "Tools were added or removed",
        "Declare every tool from the first request, and say in a message which of them may be used now.",
    ),
    "tools_changed": Pattern(
        "A tool's description or schema changed",
        "Keep each tool's definition fixed, and put what varies in a message or in the tool's result.",
    ),
    "keys_reordered": Pattern(
        "The keys of an object came in another order",
        "Send back the bytes that were first sent, or sort the keys. PostgreSQL's jsonb and Go's maps reorder them.",
    ),
    "message_rewritten": Pattern(
        "An earlier message was rewritten",
        "Leave a message as it was first sent, and add a correction at the end.",
    ),
    "tool_result_rewritten": Pattern(
        "An earlier tool result was rewritten",
        "Shorten a result before it is first sent, or clear many results at once and seldom.",
    ),
    "message_dropped": Pattern(
        "A message was sent in one turn and left out of the next",
        "Pass it as the turn's context, which keeps the history before it cached, or leave it in the history.",
    ),
    "sliding_window": Pattern(
        "A sliding window dropped the oldest messages",
        "Let the history grow, and then compact or cut a large part of it at once.",
    ),
    "history_replaced": Pattern(
        "The history was compacted or rewound in every turn",
        "Let the history grow, and compact it only when it nears the model's limit.",
    ),
    "cache_key": Pattern(
        "A fork or a later request had another cache key",
        "Give a conversation and all its forks the same prompt_cache_key.",
    ),
    "setting_changed": Pattern(
        "The model, the account or a setting that the cache depends on changed",
        "Keep it the same for the whole of a conversation.",
    ),
    "caching_off": Pattern(
        "Caching is off",
        "Leave the profile's `cache` on. In a request of your own, mark the system prompt and the last message.",
    ),
    "marker_misplaced": Pattern(
        "A cache marker is misplaced",
        "Mark the end of the system prompt, which conversations share, and also the last message of each request.",
    ),
    "expired": Pattern(
        "The cache expired between requests",
        "Where it would save money, ask for the longer life: a ttl of 1h on Claude, or prompt_cache_retention of 24h.",
    ),
    "unexplained": Pattern(
        "The provider missed a prefix that it should have held",
        "Check that requests go to one account, region and cache key, and wait for the first reply before fanning out.",
    ),
}


def head_pattern(cause: str, earlier: bytes, later: bytes) -> str:
    """The pattern of a change to the part of a head that `cause` names."""
    earlier, later = with_sorted_keys(earlier), with_sorted_keys(later)
    if earlier == later:
        return "keys_reordered"
    if cause == "system":
        same_words = without_times_and_ids(earlier) == without_times_and_ids(later)
        return "volatile_system" if same_words else "system_changed"
    if cause == "tools":
        had, has = tools_in(earlier), tools_in(later)
        return "tools_reordered" if had == has else "tools_changed" if had.keys() == has.keys() else "tools_added"
    return "cache_key" if cause == CACHE_KEY else "setting_changed"


def family_pattern(one: HeadDigests, other: HeadDigests) -> tuple[str, str]:
    """The cause and the pattern of the difference between two heads of one family."""
    if one.system != other.system:
        return "system", "volatile_system"
    return "tools", "tools_reordered" if one.tools != other.tools else "keys_reordered"
