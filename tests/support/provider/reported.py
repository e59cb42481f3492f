"""Rules about files, chat templates and item ids, each from the public report that its docstring names."""

import base64
import re
import struct

from .exchange import need

_MAGIC = {"png": b"\x89PNG", "jpeg": b"\xff\xd8", "gif": b"GIF8", "webp": b"RIFF"}
# The models of servers that apply the model's own chat template, or take text alone.
QWEN, GEMMA, TEXT_ONLY = "Qwen/Qwen3.6-27B", "google/gemma-3-27b-it", "deepseek-v4-pro"


def check(request):
    for rule in _RULES[request.wire]:
        rule(request, request.json)


def _check_image(kind, encoded, megabytes):
    """github.com/anthropics/claude-code/issues/8184 (type), 13131 (label), 10395 (size) and 5147 (pixels).

    The limit of 5 MB in the third has since become 10 MB on Anthropic's own API.
    """
    need(kind in _MAGIC, "image: the media type should be jpeg, png, gif or webp")
    need(len(encoded) <= megabytes * 2**20, f"image exceeds {megabytes} MB maximum")
    data = base64.b64decode(encoded[:32] + "==")
    real = next((name for name, magic in _MAGIC.items() if data.startswith(magic)), kind)
    need(real == kind, "image does not match the provided media type")
    if data[12:16] == b"IHDR":
        need(max(struct.unpack(">II", data[16:24])) <= 8000, "an image dimension exceeds 8000 pixels")


def _claudes_images(request, body):
    blocks = _nested(body["messages"], lambda block: block.get("content") if block["type"] == "tool_result" else ())
    for source in (block["source"] for block in blocks if block["type"] == "image"):
        if source["type"] == "base64" and "claude" in request.model:
            _check_image(source["media_type"].removeprefix("image/"), source["data"], 10)


def _bedrocks_files(request, body):
    """github.com/simonw/llm-bedrock/issues/8 and maximhq/bifrost/issues/7003."""
    blocks = _nested(body.get("messages", ()), lambda block: block.get("toolResult", {}).get("content"))
    names = [block["document"]["name"] for block in blocks if "document" in block]
    for name in names:
        need(re.fullmatch(r"(?!.*  )[\w ()\[\]-]{1,200}", name, re.ASCII), "a document's name has other characters")
    need(len(set(names)) == len(names), "messages can't contain duplicate document names")
    for image in (block["image"] for block in blocks if "image" in block):
        if "bytes" in image["source"] and "claude" in request.model:
            _check_image(image["format"], image["source"]["bytes"], 5)


def _nested(messages, inside):
    blocks = [block for message in messages if isinstance(message.get("content"), list) for block in message["content"]]
    return blocks + [inner for block in blocks if isinstance(inside(block), list) for inner in inside(block)]


def _system_comes_first(request, body):
    """github.com/vllm-project/vllm/issues/41114, and for the Responses wire BerriAI/litellm/pull/39852."""
    history = body.get("messages") or body.get("input")
    later = {message.get("role") for message in history[1:]} if isinstance(history, list) else set()
    need(request.model != QWEN or not later & {"system", "developer"}, "system message must be at the beginning")


def _roles_alternate(request, body):
    """github.com/suitenumerique/conversations/issues/197"""
    roles = " ".join(message["role"] for message in body["messages"])
    alternate = re.fullmatch(r"(system )?user( assistant user)*", re.sub(r" assistant( tool)+", "", roles))
    need(request.model != GEMMA or alternate, "conversation roles must alternate")


def _text_only(request, body):
    """github.com/rikkahub/rikkahub/issues/1433"""
    for part in _nested(body["messages"], lambda _: ()) if request.model == TEXT_ONLY else ():
        need(part["type"] == "text", f"unknown variant `{part['type']}`, expected `text`")


def _item_ids_are_unique(request, body):
    """github.com/earendil-works/pi/issues/5149"""
    ids = [item["id"] for item in body["input"] if item.get("id")] if isinstance(body.get("input"), list) else []
    need(len(set(ids)) == len(ids), "duplicate item found: remove duplicate items from your input")


def _results_take_no_files(request, body):
    """github.com/google-gemini/gemini-cli/issues/19436"""
    contents = body["contents"] if "gemini-2" in (request.model or "") else ()
    for part in (part for content in contents for part in content["parts"]):
        need(not part.get("functionResponse", {}).get("parts"), "function_response.parts is not supported")


_RULES = {
    "anthropic": [_claudes_images],
    "bedrock-converse": [_bedrocks_files],
    "openai-chat": [_system_comes_first, _roles_alternate, _text_only],
    "openai-responses": [_system_comes_first, _item_ids_are_unique],
    "gemini": [_results_take_no_files],
}
