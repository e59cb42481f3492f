"""What is said in the demo. No model is called: the replies come from here, or from the user's file."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from turnstore_projections.jsonio import Object
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.base import Items
from turnstore_projections.wires.neutral import Part, Role, Text

from .. import InvalidInput, Profile, Tool, ToolCall, ToolResult, Usage, open
from ..importers import import_file

STAND_IN = "(A stand-in reply. The demo calls no model.)"
LONGEST = 200  # messages taken from a file


class ScriptLine(NamedTuple):
    role: Role
    items: Items


class ScriptedExchange(NamedTuple):
    question: str
    answer: str = STAND_IN


class Script(NamedTuple):
    id: str
    about: str
    profile: Profile
    lines: list[ScriptLine]
    review: ScriptedExchange = ScriptedExchange("Check the answers above for mistakes.")
    back: ScriptedExchange = ScriptedExchange("Is there anything to add?")
    aside: ScriptedExchange = ScriptedExchange("What else could have been done here?")
    summary: ScriptedExchange = ScriptedExchange(
        "Summarise this conversation.", "(A stand-in summary. The demo calls no model.)"
    )
    after: ScriptedExchange = ScriptedExchange("What comes next?")


def line(wire: str, role: Role, *parts: Part) -> ScriptLine:
    return ScriptLine(role, wire_named(wire).write(role, parts)[0])


def response(wire: str, items: Items, usage: Usage) -> Object:
    """The least response that holds a reply, with its usage marked as an estimate."""
    forms: dict[str, Object] = {
        "anthropic": {"content": _blocks(items[0])},
        "openai-chat": {"choices": [{"message": items[0]}]},
        "openai-responses": {"output": items},
        "bedrock-converse": {"output": {"message": items[0]}},
        "gemini": {"candidates": [{"content": items[0]}]},
    }
    key = "usageMetadata" if wire == "gemini" else "usage"
    return {**forms[wire], key: _counts(wire, usage), "estimated_usage": True}


def _counts(wire: str, usage: Usage) -> Object:
    """Where a provider bills no writes to its cache, they count as fresh input."""
    fresh, read, written, output = usage
    total = usage.total_input
    forms: dict[str, Object] = {
        "anthropic": {
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": output,
        },
        "openai-chat": {
            "prompt_tokens": total,
            "prompt_tokens_details": {"cached_tokens": read},
            "completion_tokens": output,
        },
        "openai-responses": {
            "input_tokens": total,
            "input_tokens_details": {"cached_tokens": read},
            "output_tokens": output,
        },
        "bedrock-converse": {
            "inputTokens": fresh,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": written,
            "outputTokens": output,
        },
        "gemini": {"promptTokenCount": total, "cachedContentTokenCount": read, "candidatesTokenCount": output},
    }
    return forms[wire]


def _blocks(item: Object) -> object:
    content = item.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def script_from(file: Path) -> Script:
    """The file's first conversation, along its own branch."""
    with open(":memory:") as store:
        conversations = import_file(store, file).conversations
        branch = store.branch(conversations[0].id) if conversations else None
        stored = [m for m in branch.transcript() if m.kind != "orphan"] if branch else []
        if not (branch and stored):
            raise InvalidInput(f"{file} holds no messages.", "Give another file, or none.")
        cut = f"the first {LONGEST} messages of " if len(stored) > LONGEST else ""
        which = f"the first of {len(conversations):,} conversations" if len(conversations) > 1 else "the conversation"
        profile = replace(branch.profile, name="assistant")
        lines = [ScriptLine(message.role, message.items) for message in stored[:LONGEST]]
        return Script(branch.id, f"{cut}{which} in {file.name}", profile, lines)


_WIRE = "anthropic"
_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}

EXAMPLE = Script(
    "ticket-42",
    "a scripted support conversation",
    Profile(
        name="support",
        wire=_WIRE,
        model="claude-sonnet-4-5",
        system=(
            "You answer for a shop that sells outdoor gear. Look an order up before you speak of it, and never guess "
            "a date. Refund the shipping on any parcel that is more than two days late. Be brief and kind."
        ),
        tools=[
            Tool("track", "Where an order's parcel is, and when it is due.", _ORDER),
            Tool("refund_shipping", "Pays back what the customer paid for shipping.", _ORDER),
        ],
        params={"max_tokens": 1024},
    ),
    [
        line(_WIRE, "user", Text("Where is my tent? The order is A-1042.")),
        line(_WIRE, "assistant", ToolCall("toolu_1", "track", {"order": "A-1042"})),
        line(_WIRE, "tool", ToolResult("toolu_1", "track", (Text("At the Lyon depot. Due Friday, 3 days late."),))),
        line(_WIRE, "assistant", Text("It is at the depot in Lyon and will reach you on Friday, three days late.")),
        line(_WIRE, "user", Text("I paid for express shipping!")),
        line(_WIRE, "assistant", ToolCall("toolu_2", "refund_shipping", {"order": "A-1042"})),
        line(_WIRE, "tool", ToolResult("toolu_2", "refund_shipping", (Text("Refunded 12.50 EUR."),))),
        line(_WIRE, "assistant", Text("I am sorry about that. I have refunded the 12.50 EUR for shipping.")),
    ],
    review=ScriptedExchange(
        "Was that refund within policy?", "Yes. The parcel is three days late, and the limit is two."
    ),
    back=ScriptedExchange("When will I see the money?", "It goes back to your card, usually within five days."),
    aside=ScriptedExchange(
        "Draft a complaint to the carrier.", "Parcel A-1042 sat in Lyon for three days. Please explain."
    ),
    summary=ScriptedExchange(
        "Summarise this conversation.", "Order A-1042, a tent, is due Friday. Shipping was refunded."
    ),
    after=ScriptedExchange("Can I pick it up instead?", "Yes, at the Lyon depot, with your order number."),
)
