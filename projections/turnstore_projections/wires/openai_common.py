"""What OpenAI's two wires share."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from itertools import takewhile
from typing import ClassVar

from ..jsonio import Json, Object
from . import anthropic_cache as claude
from .base import Items, Layout, Marks, Path, RequestHead, Wire, items_in
from .fitting import NO_OUTPUT, Piece, Result
from .heads import beta_header, settle, view
from .json_access import is_blank, is_objects, obj, objects, require, string, type_of, without
from .markers import Insert, mark_block, mark_string, may_hold
from .media import read_media
from .neutral import Content
from .providers import Provider

CALLED_NAMES = re.compile(r"[A-Za-z0-9_-]{1,128}")  # a call in the history may have a longer name than a new tool
CACHE_KEY = "prompt_cache_key"
BREAKPOINT = "prompt_cache_breakpoint"
LOOKBACK = 20  # ends of user messages, and of runs of results
SYSTEM_ROLES = ("system", "developer")
NEUTRAL = frozenset(
    {"stream", "stream_options", "temperature", "top_p", "top_logprobs", "metadata", "store", "safety_identifier"}
    | {"user", "moderation", "prompt_cache_options", "prompt_cache_retention", "client_metadata", claude.MARKER}
)

MARKERS = (BREAKPOINT, claude.MARKER)  # gateways to Claude take Anthropic's marker
_CONTENT_KEYS = ("content", "output")


class OpenAIWire(Wire):
    takes_system_messages = True
    server_state = ("previous_response_id", "conversation")
    text_type: ClassVar[str]
    markable: ClassVar[tuple[str, ...]]  # the types of part that take a breakpoint

    @abstractmethod
    def input_key(self, item: Object) -> str | None:
        """Where an item that is not the model's keeps its content."""

    def layout(self, head: RequestHead, opening: Object, lead: Items, cache_key: str | None) -> Layout:
        fields = opening | without(head.params, ("betas",))
        if cache_key:
            fields.setdefault(CACHE_KEY, cache_key)
        return Layout(fields, lead, beta_header("OpenAI-Beta", head.params.get("betas")))

    def fit(self, body: Object, provider: Provider, cache_key: str) -> Object:
        if body.get(CACHE_KEY) == cache_key and not provider.cache_key:
            body = without(body, (CACHE_KEY,))
        return {claude.MARKER: claude.marker(), **body} if self.marker_room(body, provider) > 0 else body

    def lead(self, system: Json, role: str) -> Items:
        """The opening messages, from text, content parts, or those messages themselves."""
        if system is None:
            return []
        if isinstance(system, str):
            return [{"role": role, "content": system}]
        given: Items = [system] if isinstance(system, dict) else system
        require(is_objects(given), self.name, "system must be text, content parts or messages")
        if not any("role" in element for element in given):
            return [{"role": role, "content": given}]
        require(all(map(_is_system, given)), self.name, "system can hold only system and developer messages")
        return given

    def cache_view(self, head: RequestHead) -> Object:
        head = settle(self, head)
        fields, lead, _ = self.arrange(head, None)
        system = [self._as_text(self.unmarked(message)) for message in lead]
        if fields.get("instructions"):
            system.insert(0, {"instructions": fields["instructions"]})
        tools = [without(tool, MARKERS) for tool in fields.get("tools", ())]
        return view(self, head, tools, system, without(head.params, ("betas", "instructions")))

    def marker_room(self, body: Object, provider: Provider) -> int:
        if not provider.markers:
            return 0
        in_tools = sum(claude.MARKER in tool for tool in objects(body.get("tools")))
        return claude.LIMIT - in_tools - sum(1 for item in body[self.history_key] for _ in self.marker_paths(item))

    def marker_paths(self, item: Object) -> Iterable[Path]:
        return [*claude.marker_paths(item), *([(claude.MARKER,)] if item.get(claude.MARKER) else ())]

    def has_uncounted_markers(self, message: bytes, provider: Provider) -> bool:
        return bool(provider.markers) and b'"cache_control"' in message

    def marks(self, provider: Provider, options: Object, earlier: bytes, fresh: bytes, room: int) -> Marks:
        if provider.markers:  # only the marker at the end, for which there may be no room
            return claude.mark_history(options, earlier, fresh, room)._replace(inserts=())
        if not earlier or not provider.breakpoints or not may_hold(fresh, LOOKBACK):
            return Marks()
        if obj(options.get("prompt_cache_options")).get("mode") == "explicit":  # the user places every marker
            return Marks()
        return Marks(self._mark_end(earlier)) if self._count_ends(items_in(fresh)) >= LOOKBACK else Marks()

    def mark_end(self, provider: Provider, options: Object, message: bytes, hour: bool) -> list[Insert]:
        is_ours = provider.breakpoints and obj(options.get("prompt_cache_options")).get("mode") != "explicit"
        return self._mark_end(message) if is_ours else []

    def unmarked(self, item: Object) -> Object:
        bare = without(item, MARKERS)
        for key in _CONTENT_KEYS:
            if is_objects(bare.get(key)):
                bare[key] = [without(part, MARKERS) for part in bare[key]]
        return bare

    def _as_text(self, message: Object) -> Object:
        parts = objects(message.get("content"))
        plain = len(parts) == 1 and parts[0].keys() == {"type", "text"}
        return {**message, "content": parts[0]["text"]} if plain else message

    def _count_ends(self, items: Items) -> int:
        answers = [bool(self.input_key(item)) and item.get("role") not in ("user", *SYSTEM_ROLES) for item in items]
        following = [*answers[1:], False]
        return sum(
            bool(self.input_key(item)) and not (answer and followed)
            for item, answer, followed in zip(items, answers, following, strict=False)
        )

    def _mark_end(self, earlier: bytes) -> list[Insert]:
        items, marker = items_in(earlier), {BREAKPOINT: {"mode": "explicit"}}
        index = len(items) - 1
        key = self.input_key(items[index])
        content = items[index].get(key) if key else None
        if key and not is_blank(content):
            return mark_string(earlier, (index, key), self.text_type, marker)
        last = obj(content[-1]) if isinstance(content, list) and content else {}
        if key and content and type_of(last) in self.markable and BREAKPOINT not in last:
            return mark_block(earlier, (index, key, len(content) - 1), marker)
        return []


def hoist(history: Items, role: str) -> tuple[Json, Items]:
    """The system prompt that opens a history, and the rest. It is a str where `lead` would spell it the same."""
    opening = list(takewhile(_is_system, history))
    if len(opening) == 1 and list(opening[0]) == ["role", "content"]:
        first = opening[0]
        if first["role"] == role and not is_blank(first["content"]):
            return first["content"], history[1:]
    return opening or None, history[len(opening) :]


def flagged(result: Result) -> list[Piece]:
    """A result's content. These wires have no error flag, so the text has to say it."""
    if not result.is_error:
        return result.content
    first, *rest = result.content or [NO_OUTPUT]
    if not isinstance(first, str):
        return ["Error:", first, *rest]
    return [first if first[:5].lower() == "error" else f"Error: {first}", *rest]


def read_file(file: Object) -> Content:
    data = string(file.get("file_data"))
    url = data if data.startswith("data:") else file.get("file_url")
    return read_media("document", data=None if url else data, url=url, name=file.get("filename"))


def is_blank_part(part: Object) -> bool:
    return part.get("type") in ("text", "input_text", "output_text") and is_blank(part.get("text"))


def tidy_parts(parts: Iterable[Object]) -> Items:
    return [part for part in parts if not is_blank_part(part)]


def _is_system(item: Object) -> bool:
    return item.get("role") in SYSTEM_ROLES and item.get("type", "message") == "message"
