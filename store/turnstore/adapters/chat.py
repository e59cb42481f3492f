"""A framework's own message objects in the openai-chat form, which is how the transcript and search know them."""

import base64
import json
from collections.abc import Iterable

from .. import Document, Image
from ..extend import Json, MessageAdded, Object, loads

WIRE = "openai-chat"


def assistant(text: str, calls: Iterable[tuple[str | None, str | None, Json]]) -> Object:
    """Each call is an id, a name and arguments."""
    entries = [
        {"id": id or "unknown", "type": "function", "function": {"name": name or "unknown", "arguments": spelt(given)}}
        for id, name, given in calls
    ]
    message: Object = {"role": "assistant", "content": text}
    return {**message, "content": text or None, "tool_calls": entries} if entries else message


def result(call_id: str | None, text: str) -> Object:
    return {"role": "tool", "tool_call_id": call_id or "unknown", "content": text}


def spelt(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def content_of(message: MessageAdded) -> Json:
    return loads(message.data)["content"]


def own_extra(message: MessageAdded, key: str) -> Json:
    """What a backend kept with the message under this key, or None if the message is another's, or is redacted."""
    extra = loads(message.attachment) if message.attachment and message.cuts is None else None
    return extra.get(key) if isinstance(extra, dict) else None


def url_of(media: Image | Document) -> str:
    return media.url or f"data:{media.media_type};base64,{base64.b64encode(media.data or b'').decode()}"


def label(name: object) -> str | None:
    """The name, if the store takes it as an agent's or a stop reason's."""
    return name if isinstance(name, str) and 0 < len(name) <= 256 and name.isprintable() else None
