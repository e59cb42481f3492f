"""Every block type, item type and stop reason in the installed SDKs is one that the wires have been taught.

Each member of a union is built from its own type, with every field filled, and recorded as a reply. A new member fails
here until it is listed: as read, where the neutral form has it, or as passed through, where only its own wire does.
"""

import datetime
import enum
import types
import typing

import botocore.session
import pydantic
import pytest
import typing_extensions
from anthropic import types as anthropic
from anthropic.types import beta
from google.genai import types as genai
from openai.types import responses
from openai.types.chat import chat_completion, chat_completion_message
from openai.types.responses.response import IncompleteDetails

from support.agents import calling, profile, talk
from support.provider import WIRES, Provider, schema_problems
from turnstore import InvalidInput
from turnstore_projections.wires.neutral import Opaque

BEDROCK = botocore.session.Session().get_service_model("bedrock-runtime")


def members(hint):
    if isinstance(hint, typing_extensions.TypeAliasType):
        return members(hint.__value__)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Annotated, typing.Required):
        return members(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in members(argument) if member is not type(None)]
    return [hint]


def words(*hints):
    return {word for hint in hints for member in members(hint) for word in typing.get_args(member)}


def fields_of(kind):
    if issubclass(kind, pydantic.BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return typing_extensions.get_type_hints(kind)


def sample(hint, depth=0):
    """A value of the type. It has the first member of each union, and every field that is not nested too deep."""
    kind = members(hint)[0]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Literal, typing_extensions.Literal):
        return "completed" if "completed" in arguments else arguments[0]
    if origin is dict or kind is object or kind is typing.Any:
        return {}
    if origin is not None:
        return [sample(arguments[0], depth + 1)] if depth < 5 else []
    if kind in (str, int, float, bool, bytes, datetime.datetime):
        return {str: "x", bytes: "eA==", bool: False, datetime.datetime: "2030-01-01T00:00:00Z"}.get(kind, 1)
    if issubclass(kind, enum.Enum):
        return list(kind)[-1].value
    return {name: sample(field, depth + 1) for name, field in fields_of(kind).items()}


def sample_shape(shape):
    if shape.type_name == "structure":
        chosen = list(shape.members)[:1] if shape.is_tagged_union else shape.required_members or list(shape.members)[:1]
        return {name: sample_shape(shape.members[name]) for name in chosen}
    if shape.type_name == "list":
        return [sample_shape(shape.member)]
    plain = {"string": "x", "blob": "eA==", "boolean": False, "map": {}}.get(shape.type_name, 1)
    return next(iter(shape.metadata.get("enum", ())), plain)


def by_type(*unions):
    return {word: kind for union in unions for kind in members(union) for word in words(fields_of(kind)["type"])}


def samples(kinds):
    return {name: sample(kind) for name, kind in kinds.items()}


def results_for(block):
    """A call of Anthropic's own tools is kept only with its result."""
    result = {"type": "mcp_tool_result", "tool_use_id": "x", "content": "x"}
    return [result] if block["type"].endswith("_tool_use") else []


CONVERSE_BLOCKS = BEDROCK.shape_for("ContentBlock").members
# With every field filled, these would be a piece of a streamed call and the steps of looking through a video.
GEMINI_CALLS = {
    "functionCall": {"id": "x", "name": "x", "args": {}},
    "toolCall": {"id": "x", "toolType": "GOOGLE_SEARCH_WEB", "args": {}},
    "toolResponse": {"id": "x", "toolType": "GOOGLE_SEARCH_WEB", "response": {}},
}
OUTPUT = {
    "anthropic": lambda: samples(by_type(anthropic.ContentBlock, beta.BetaContentBlock)),
    "openai-chat": lambda: samples(fields_of(chat_completion_message.ChatCompletionMessage)),
    "openai-responses": lambda: samples(by_type(responses.ResponseOutputItem)),
    "bedrock-converse": lambda: {name: sample_shape(shape) for name, shape in CONVERSE_BLOCKS.items()},
    "gemini": lambda: samples(fields_of(genai.Part)) | GEMINI_CALLS,
}
TEXT = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x", "annotations": []}]}
RESPONSE_WITH = {
    "anthropic": lambda _, block: {"content": [block, *results_for(block), {"type": "text", "text": "x"}]},
    "openai-chat": lambda name, value: {
        "choices": [{"message": {"content": "x", name: value}, "finish_reason": "stop"}]
    },
    "openai-responses": lambda _, item: {"output": [item, TEXT | {"id": "msg_1", "status": "completed"}]},
    "bedrock-converse": lambda name, value: {"output": {"message": {"content": [{name: value}, {"text": "x"}]}}},
    "gemini": lambda name, value: {"candidates": [{"content": {"parts": [{name: value}, {"text": "x"}]}}]},
}

# A member is a call that the caller must answer, content that is read for every wire, something that is passed through
# to its own wire alone, or none of these: an attribute of another part, or a result that answers no call.
MEANINGS = {
    "anthropic": {
        "call": "tool_use",
        "read": "text",
        "passed through": """thinking redacted_thinking compaction fallback container_upload server_tool_use
            web_search_tool_result web_fetch_tool_result code_execution_tool_result bash_code_execution_tool_result
            text_editor_code_execution_tool_result tool_search_tool_result advisor_tool_result mcp_tool_use
            mcp_tool_result mcp_tool_listing""",
    },
    "openai-chat": {
        "call": "tool_calls function_call",
        "read": "refusal",
        "passed through": "audio",
        "no part": "role annotations content",  # Every sample has this content already.
    },
    "openai-responses": {
        "call": """function_call custom_tool_call computer_call local_shell_call shell_call apply_patch_call
            mcp_approval_request video_metadata_call""",
        "read": "message",
        "passed through": """reasoning reasoning_deadline compaction configuration_update additional_tools
            current_time_reminder file_search_call web_search_call clock_call clock_call_output program program_output
            tool_search_call tool_search_output image_generation_call code_interpreter_call shell_call_output mcp_call
            mcp_list_tools video_read_call""",
        "no part": """function_call_output custom_tool_call_output computer_call_output local_shell_call_output
            apply_patch_call_output mcp_approval_response video_metadata_call_output video_read_call_output""",
    },
    "bedrock-converse": {
        "call": "toolUse",
        "read": "text image audio guardContent citationsContent searchResult",
        "passed through": "document video toolResult reasoningContent toolAddition toolRemoval",
        "no part": "cachePoint",
    },
    "gemini": {
        "call": "functionCall",
        "read": "text inlineData",
        "passed through": """fileData executableCode codeExecutionResult toolCall toolResponse mediaResolution
            mediaProcessing audioTranscription videoMetadata speechMetadata documentMetadata spreadsheetMetadata
            audioMetadata imageMetadata""",
        "no part": "functionResponse thought thoughtSignature partMetadata",
    },
}


def meaning_of(reply):
    parts = reply.parts
    if reply.tool_calls:
        return "call"
    if any(isinstance(part, Opaque) for part in parts):
        return "passed through"
    return "read" if len(parts) > 1 or reply.text != "x" else "no part"


@pytest.mark.parametrize("wire", WIRES)
def test_each_kind_of_output_is_read_or_passed_through(memory, wire):
    found = {}
    for name, value in OUTPUT[wire]().items():
        chat = memory.conversation(name, profile(wire))
        with chat.turn("Go.") as turn:
            turn.request()
            found[name] = meaning_of(turn.record(RESPONSE_WITH[wire](name, value)))
        chat.append("More.")
        # The type of a local shell's output lacks the `call_id` that OpenAI's own Agents SDK sends.
        assert name == "local_shell_call" or schema_problems(wire, chat.payload().body, chat.profile.model) == [], name
        talk(chat, "And elsewhere?", profile=profile(WIRES[WIRES.index(wire) - 1]))
    assert found == {name: meaning for meaning, names in MEANINGS[wire].items() for name in names.split()}


# The types that only a caller sends. None is ever in a reply, and each goes to its own wire as it was given.
INPUT_ONLY = {
    "anthropic": "image document search_result tool_result tool_addition tool_removal",
    "openai-responses": "compaction_trigger item_reference",
}


@pytest.mark.parametrize(
    ("wire", "union"),
    [("anthropic", beta.BetaContentBlockParam), ("openai-responses", responses.ResponseInputItemParam)],
)
def test_each_kind_of_input_is_a_kind_of_output_or_is_listed(wire, union):
    assert by_type(union).keys() - OUTPUT[wire]().keys() == set(INPUT_ONLY[wire].split())


STOP_REASONS = {
    "anthropic": words(anthropic.StopReason, beta.BetaStopReason),
    "openai-chat": words(fields_of(chat_completion.Choice)["finish_reason"]),
    "openai-responses": words(responses.ResponseStatus, fields_of(IncompleteDetails)["reason"]),
    "bedrock-converse": set(BEDROCK.shape_for("StopReason").enum),
    "gemini": {reason.value for reason in (*genai.FinishReason, *genai.BlockedReason)},
}
# What each stop reason does to a reply that holds a call, and to one that does not.
ENDINGS = {
    "anthropic": {
        ("call offered", "done"): "end_turn tool_use",
        ("call offered", "goes on"): "pause_turn compaction",
        ("done", "done"): """max_tokens stop_sequence server_timeout refusal model_context_window_exceeded
            schema_enforcement_failed""",
    },
    "openai-chat": {
        ("call offered", "done"): "stop tool_calls function_call",
        ("done", "done"): "length content_filter",
    },
    "openai-responses": {
        ("call offered", "done"): "completed steered",
        ("done", "done"): """incomplete failed cancelled max_output_tokens max_messages content_filter
            reasoning_deadline_exceeded""",
        ("refused", "refused"): "queued in_progress",
    },
    "bedrock-converse": {
        ("call offered", "done"): "end_turn tool_use",
        ("done", "done"): """max_tokens stop_sequence guardrail_intervened content_filtered malformed_model_output
            malformed_tool_use model_context_window_exceeded""",
    },
    "gemini": {
        ("call offered", "done"): "STOP FINISH_REASON_UNSPECIFIED",
        ("goes on", "goes on"): "CONTINUATION",
        ("done", "done"): """MAX_TOKENS SAFETY RECITATION LANGUAGE OTHER BLOCKLIST PROHIBITED_CONTENT SPII
            MALFORMED_FUNCTION_CALL IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_OTHER NO_IMAGE IMAGE_RECITATION
            UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE ESCALATION
            PUP_LIMITED_DISABLED MODEL_ARMOR BLOCKED_REASON_UNSPECIFIED JAILBREAK""",
    },
}


def ending(store, wire, reason, calls):
    chat = store.conversation(None, profile(wire))
    with chat.turn("Go.") as turn:
        request = turn.request()
        say = calling(calls, text="Hello.", stop=reason)
        response = Provider().respond(wire, request.body, model=request.model, say=say)
        if wire == "openai-responses" and reason in words(responses.ResponseStatus):
            response |= {"status": reason, "incomplete_details": None}
        try:
            found = "call offered" if turn.record(response).tool_calls else "done" if turn.done else "goes on"
        except InvalidInput:
            found = "refused"
    talk(chat, "More.")
    return found


@pytest.mark.parametrize("wire", WIRES)
def test_each_stop_reason_has_its_meaning_and_leaves_the_history_sendable(memory, wire):
    found = {reason: tuple(ending(memory, wire, reason, calls) for calls in (1, 0)) for reason in STOP_REASONS[wire]}
    assert found == {reason: meaning for meaning, reasons in ENDINGS[wire].items() for reason in reasons.split()}
