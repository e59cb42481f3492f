"""The kinds of call on the Responses wire. Each has its own sort of result; a Call's `kind` is its item's type."""

from ..jsonio import Json, Object
from .fitting import (
    Piece,
    Result,
    arguments_object,
    arguments_text,
    fit_result,
    joined,
    json_text,
    only_text,
    parse_arguments,
)
from .json_access import is_objects, obj, require, string, type_of, without
from .media import EXTENSIONS, Media
from .neutral import Text, ToolCall, ToolCallRef
from .openai_common import flagged, tidy_parts

NAME = "openai-responses"
APPROVAL = "mcp_approval_request"

_OUTPUTS = {
    "": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "computer_call": "computer_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
    APPROVAL: "mcp_approval_response",
}
_KINDS = {output: kind for kind, output in _OUTPUTS.items()}
_PART_KEYS = {
    "input_text": ("text",),
    "input_image": ("image_url", "file_id"),
    "input_file": ("file_data", "file_url", "file_id"),
}
_ENVELOPE = ("type", "id", "call_id", "status", "execution", "caller")

# A computer call can only be answered with a screenshot. This is one white pixel.
_NO_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)

# The least that each kind must hold, to stand in for a call whose content was erased.
_EMPTY_CALLS: dict[str, Object] = {
    "computer_call": {"action": {"type": "screenshot"}, "pending_safety_checks": [], "status": "completed"},
    "shell_call": {"action": {"commands": []}},
    "local_shell_call": {"action": {"type": "exec", "command": [], "env": {}}, "status": "completed"},
    "apply_patch_call": {"operation": {"type": "update_file", "path": "erased", "diff": ""}, "status": "completed"},
    "tool_search_call": {"arguments": {}, "execution": "client"},
    "video_metadata_call": {"execution": "client"},
    "video_read_call": {
        "execution": "client",
        "start_seconds": 0,
        "end_seconds": 0,
        "modalities": [],
        "status": "completed",
    },
}
_ID_PREFIXES = {
    "computer_call": "cu",
    "local_shell_call": "lsh",
    "video_metadata_call": "vmc",
    "video_read_call": "vrc",
}


def is_call(item: Object) -> bool:
    """Whether it is a call that the caller must answer."""
    kind = type_of(item)
    hosted = type_of(obj(item.get("environment"))).startswith("container")
    return kind == "function_call" or (bool(kind) and kind in _OUTPUTS and not hosted and _on_client(item))


def is_result(item: Object) -> bool:
    return type_of(item) in _KINDS and _on_client(item)


def call_of(item: Object) -> ToolCallRef:
    kind = "" if item["type"] == "function_call" else item["type"]
    name = string(item.get("name")) or kind.removesuffix("_call")
    call = ToolCallRef(string(item.get("id" if kind == APPROVAL else "call_id")), name, kind)
    require(call.id and call.name, NAME, "a call needs a call_id and a name")
    return call


def answered(item: Object) -> tuple[str, str]:
    """The id and tool name of a result."""
    local = item["type"] == "local_shell_call_output"
    call_id = string(item.get("call_id") or item.get("id" if local else "approval_request_id"))
    require(call_id, NAME, "an output needs a call_id")
    if item["type"] in ("function_call_output", "custom_tool_call_output"):
        output = item.get("output")
        require(isinstance(output, str) or is_objects(output), NAME, "an output must be text, or a list of parts")
    return call_id, string(item.get("name"))


def kind_answered(item: Object) -> str:
    return _KINDS[item["type"]]


def read_call(item: Object) -> ToolCall:
    call = call_of(item)
    if call.kind == "custom_tool_call":
        arguments = item.get("input", "")
    elif not call.kind or "arguments" in item:
        arguments = parse_arguments(item.get("arguments"))
    else:
        arguments = without(item, _ENVELOPE)
    return ToolCall(call.id, call.name, arguments, call.kind)


def carries(media: Media, in_result: bool) -> bool:
    is_file = media.media_type in EXTENSIONS and media.media_type.startswith("application/") and not media.is_text
    return media.is_reachable and (media.is_web_image or is_file)


def spell_part(piece: Piece) -> Object:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    if piece.is_image:
        return {"type": "input_image", "image_url": piece.as_url, "detail": "auto"}
    if piece.url:
        return {"type": "input_file", "file_url": piece.url}
    return {"type": "input_file", "filename": piece.filename, "file_data": piece.as_url}


def spell_call(call: ToolCall) -> Object:
    if call.kind == "custom_tool_call":
        text = call.arguments if isinstance(call.arguments, str) else json_text(call.arguments)
        return {"type": call.kind, "call_id": call.id, "name": call.name, "input": text}
    if call.kind == APPROVAL:
        return {
            "type": APPROVAL,
            "id": call.id,
            "name": call.name,
            "arguments": arguments_text(call),
            "server_label": "erased",
        }
    if call.kind not in _EMPTY_CALLS:
        return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments_text(call)}
    item = {"type": call.kind, "call_id": call.id, **_EMPTY_CALLS[call.kind]}
    if call.kind in _ID_PREFIXES:
        item["id"] = f"{_ID_PREFIXES[call.kind]}_{call.id}"[:64]
    arguments = arguments_object(call)
    return item | ({"arguments": arguments} if "arguments" in item else without(arguments, _ENVELOPE))


def spell_result(result: Result) -> Object:
    kind = result.call.kind if result.call.kind in _OUTPUTS else ""
    if kind == APPROVAL:  # only `result`, given an explicit yes, ever approves
        return {"type": _OUTPUTS[kind], "approval_request_id": result.call.id, "approve": False, "reason": result.text}
    return {"type": _OUTPUTS[kind], "call_id": result.call.id, **_output_fields(kind, result)}


def result(call: ToolCallRef, content: Json, is_error: bool) -> Object:
    """Beside what every wire takes: the whole output item, its `output` or `tools`, or True to approve a request."""
    kind = string(call.kind)
    own = None if isinstance(content, str) else _own_fields(kind, content)
    if own and is_error and isinstance(own.get("output"), list) and kind in ("", "custom_tool_call"):
        own = {**own, "output": [spell_part("Error:"), *own["output"]]}
    made = fit_result(call, Text("") if own else content, is_error, carries, NAME)
    if kind == "computer_call" and not (own or is_error or isinstance(content, str)):
        require(any(isinstance(piece, Media) for piece in made.content), NAME, "a computer call needs a screenshot")
    item = spell_result(made)
    if own and kind == APPROVAL:
        del item["reason"]
    return item | without(own or {}, ("call_id", "approval_request_id"))


def _on_client(item: Object) -> bool:
    default = "server" if type_of(item).startswith("tool_search") else "client"
    return (item.get("execution") or default) == "client"


def _own_fields(kind: str, content: Json) -> Object | None:
    if kind in _OUTPUTS and obj(content).get("type") == _OUTPUTS[kind]:
        return obj(content)
    if kind == APPROVAL:
        return {"approve": content} if isinstance(content, bool) else None
    if kind == "computer_call":
        return {"output": content} if obj(content).get("type") == "computer_screenshot" else None
    if not content or not is_objects(content):
        return None
    if kind == "tool_search_call":
        return {"tools": content}
    if kind == "shell_call":
        return {"output": content} if all("outcome" in part for part in content) else None
    parts = all(any(key in part for key in _PART_KEYS.get(type_of(part), ())) for part in content)
    return {"output": tidy_parts(content) or ""} if parts and kind in ("", "custom_tool_call") else None


def _output_fields(kind: str, result: Result) -> Object:
    content, text = flagged(result), result.text
    if kind == "computer_call":
        shot = next((piece.as_url for piece in content if isinstance(piece, Media) and piece.is_image), _NO_SCREENSHOT)
        return {"output": {"type": "computer_screenshot", "image_url": shot}}
    if kind == "shell_call":
        streams = {"stdout": "", "stderr": text} if result.is_error else {"stdout": text, "stderr": ""}
        return {"output": [{**streams, "outcome": {"type": "exit", "exit_code": int(result.is_error)}}]}
    if kind in ("local_shell_call", "video_metadata_call"):
        return {"output": joined(content)}
    if kind == "apply_patch_call":
        return {"status": "failed" if result.is_error else "completed", "output": text}
    if kind == "tool_search_call":
        return {"execution": "client", "tools": []}
    if kind == "video_read_call":
        return {"execution": "client", "status": "completed", "output": joined(content)}
    plain = only_text(content)
    return {"output": [*map(spell_part, content)] if plain is None else plain}
