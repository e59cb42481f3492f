"""The form that messages pass through between wires, and in which a user can write once for all of them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..jsonio import Json, Object

Role = Literal["user", "assistant", "system", "tool"]  # "tool" is any message that holds tool results


class ToolCallRef(NamedTuple):
    """What pairing needs to know of a tool call. It outlives the call's content, so it holds no arguments."""

    id: str
    name: str
    kind: str = ""  # the wire's own note of what sort of result answers it; "" is an ordinary function call
    alias: str = ""  # its id on other wires, where `id` is reused or would be refused there


class Usage(NamedTuple):
    """Token counts. `input` is the fresh input alone: what was neither read from the cache nor written to it."""

    input: int
    cache_read: int
    cache_write: int
    output: int

    @property
    def total_input(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(frozen=True, slots=True)
class Tool:
    """A function tool. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: Object = field(default_factory=lambda: {"type": "object", "properties": {}})


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Image:
    """An image, as its bytes or by URL."""

    data: bytes | None = field(default=None, repr=False)
    media_type: str | None = None
    url: str | None = None


@dataclass(frozen=True, slots=True)
class Document:
    """A file such as a PDF, as its bytes or by URL."""

    data: bytes | None = field(default=None, repr=False)
    media_type: str | None = None
    url: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Opaque:
    """Something that only its own wire can carry. Others get a placeholder, or nothing where it is `silent`."""

    what: str
    silent: bool = False
    text: str = field(default="", compare=False, repr=False)  # What a person can read of reasoning. No wire writes it.


Content = Text | Image | Document | Opaque


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the caller must answer. `arguments` is parsed, or the model's own text where that is not JSON."""

    id: str
    name: str
    arguments: Json
    kind: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """`name` and `kind` are the call's. A wire reads what it can of them, and gets them all to write."""

    id: str
    name: str
    content: tuple[Content, ...]
    is_error: bool = False
    kind: str = field(default="", repr=False)


Part = Content | ToolCall | ToolResult
