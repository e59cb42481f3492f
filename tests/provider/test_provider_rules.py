"""One refused body for each rule of the test provider."""

import base64
import copy
import json

import pytest

from support.provider import MODELS, OTHER_MODELS, WIRES, Provider, Refused, Say, refusal

MARK = {"type": "ephemeral"}
POINT = {"cachePoint": {"type": "default"}}


def said(role, *content):
    return {"role": role, "content": content[0] if content and isinstance(content[0], str) else list(content)}


def user(*content):
    return said("user", *content)


def assistant(*content):
    return said("assistant", *content)


def text(value="Hi", **fields):
    return {"type": "text", "text": value, **fields}


def use(call="a"):
    return {"type": "tool_use", "id": call, "name": "f", "input": {}}


def result(call="a", **fields):
    return {"type": "tool_result", "tool_use_id": call, "content": "x", **fields}


def claude(*messages, **fields):
    return {"model": MODELS["anthropic"], "max_tokens": 9, "messages": list(messages), **fields}


def chat(*messages, **fields):
    return {"model": MODELS["openai-chat"], "messages": list(messages), **fields}


def chat_call(call="a", **fields):
    function = {"name": "f", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function, **fields}]}


def chat_result(call="a"):
    return {"role": "tool", "tool_call_id": call, "content": "x"}


def responses(*items, **fields):
    return {"model": MODELS["openai-responses"], "input": list(items), **fields}


def converse(*messages, **fields):
    tools = [{"toolSpec": {"name": "f", "inputSchema": {"json": {"type": "object"}}}}]
    return {"toolConfig": {"tools": tools}, "messages": list(messages), **fields}


def aws_use(**fields):
    return {"toolUse": {"toolUseId": "a", "name": "f", "input": {}, **fields}}


def aws_result(**fields):
    return {"toolResult": {"toolUseId": "a", "content": [{"text": "x"}], **fields}}


def aws_loop(*results, call=None):
    return [user(WORDS), assistant(call or aws_use()), user(*results or [aws_result()])]


def gemini(*turns, **fields):
    return {"contents": [{"role": role, "parts": parts} for role, *parts in turns], **fields}


def answer(**fields):
    return {"functionResponse": {"name": "f", "response": {}, **fields}}


HI, SYSTEM, WORDS = user("Hi"), said("system", "Be brief."), {"text": "Hi"}
TOOL = {"name": "f", "input_schema": {"type": "object"}}
WAIT = {"type": "wait_20261101", "name": "wait"}
REFERENCE = {"type": "tool_reference", "tool_name": "g"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "foreign"}
SUMMARY = {"type": "compaction", "content": "So far.", "signature": "foreign"}
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "x"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
FOLLOWER = assistant("Yes.") | {"id": "msg_1"}
DOCUMENT = {"document": {"name": "notes", "format": "txt", "source": {"bytes": "eA=="}}}
AWS_THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "foreign"}}}
ASKS = ("user", WORDS)
CALLS = ("model", {"functionCall": {"name": "f", "id": "a"}, "thoughtSignature": "skip_thought_signature_validator"})
UNSIGNED = ("model", {"functionCall": {"name": "f"}})

REFUSED = {
    "anthropic": [
        ("not valid JSON", b"{"),
        ("NaN", claude(HI, top_p=float("nan"))),
        ("lone surrogate", claude(user("\ud83d"))),
        ("malformed", claude({"content": "Hi"})),
        ("max_tokens", claude(HI, max_tokens=None)),
        ("at least one message", claude()),
        ("unexpected role", claude(said("tool", "x"))),
        ("extra inputs", claude(HI, assistant("Yes.") | {"id": "msg_1"}, HI)),
        ("parsed_output", claude(HI, assistant(text(parsed_output=None)), HI)),
        ("non-empty content", claude(HI, assistant(), HI)),
        ("text must be non-empty", claude(user(text(), text("")))),
        ("text must be non-empty", claude(user(" \n"))),
        ("system: text", claude(HI, system=[text("")])),
        ("without a tool_result", claude(HI, assistant(use()), HI)),
        ("without a tool_result", claude(HI, assistant(use(), use("b")), user(result()))),
        ("unexpected tool_result", claude(user(result()))),
        ("unexpected tool_result", claude(HI, assistant(use()), user(result(), result()))),
        ("before other blocks", claude(HI, assistant(use()), user(text(), result()))),
        ("content must be non-empty", claude(HI, assistant(use()), user(result(content=[])))),
        ("error result", claude(HI, assistant(use()), user(result(content="", is_error=True)))),
        ("status excludes", claude(HI, assistant(use()), user(result(status="failed", is_error=True)))),
        ("invalid tool_use id", claude(HI, assistant(use("a.b")), user(result("a.b")))),
        ("should be an object", claude(HI, assistant(use() | {"input": "{}"}), user(result()))),
        ("must be unique", claude(HI, *[assistant(use()), user(result())] * 2)),
        ("not permitted in user", claude(user(use()))),
        ("no prefill", claude(HI, assistant("Well,"))),
        ("cannot come first", claude(SYSTEM, HI)),
        ("must follow a user", claude(HI, assistant("Yes."), SYSTEM)),
        ("must be last or precede", claude(HI, SYSTEM, HI)),
        ("not supported by this model", claude(HI, SYSTEM, model="claude-sonnet-4-5")),
        ("invalid tool name", claude(HI, tools=[TOOL | {"name": "a b"}])),
        ("names must be unique", claude(HI, tools=[TOOL, TOOL])),
        ("undeclared tool", claude(HI, assistant(use()), user(result(content=[REFERENCE])), tools=[TOOL])),
        ("needs the wait tool", claude(HI, assistant(use()), user(result(status="running")))),
        ("every tool is deferred", claude(HI, tools=[TOOL | {"defer_loading": True}])),
        ("maximum of 4", claude(user(*[text(cache_control=MARK)] * 4, text()), cache_control=MARK)),
        ("must not come after", claude(user(text(cache_control=MARK), text(cache_control=MARK | {"ttl": "1h"})))),
        ("ttl differs", claude(user(text(cache_control=MARK | {"ttl": "1h"})), cache_control=MARK)),
        ("takes no cache marker", claude(HI, assistant(THOUGHT | {"cache_control": MARK}, text()), HI)),
        ("needs its signature", claude(HI, assistant(THOUGHT | {"signature": ""}, text()), HI)),
        ("final block", claude(HI, assistant(THOUGHT), HI)),
        ("must be first", claude(HI, assistant(SUMMARY), HI)),
        ("the only one", claude(assistant(SUMMARY, SUMMARY), HI)),
    ],
    "openai-chat": [
        ("at least one message", chat()),
        ("64 characters", chat(HI, prompt_cache_key="k" * 65)),
        ("without a tool message", chat(HI, chat_call())),
        ("without a tool message", chat(HI, chat_call(), HI, chat_result())),
        ("unexpected tool message", chat(HI, chat_result())),
        ("content or tool calls", chat(HI, {"role": "assistant", "content": None}, HI)),
        ("empty array", chat(HI, assistant("Yes.") | {"tool_calls": []}, HI)),
        ("1 to 40", chat(HI, chat_call("a" * 41), chat_result("a" * 41))),
        ("annotations", chat(HI, assistant("Yes.") | {"annotations": []}, HI)),
        ("index", chat(HI, chat_call(index=0), chat_result())),
        ("should be a string", chat(HI, chat_call(function={"name": "f", "arguments": {}}), chat_result())),
        ("parts are not permitted", chat(HI, assistant({"type": "image_url"}), HI)),
        (
            "only on Responses",
            chat(HI, reasoning_effort="low", tools=[{"type": "function", "function": {"name": "f"}}]),
        ),
        ("stream_options", chat(HI, stream_options={"include_usage": True})),
    ],
    "openai-responses": [
        ("at least one item", responses()),
        ("64 characters", responses(HI, prompt_cache_key="k" * 65)),
        ("no tool output", responses(HI, CALL)),
        ("no tool call", responses(HI, OUTPUT)),
        ("invalid call_id", responses(HI, CALL | {"call_id": "a" * 65}, OUTPUT | {"call_id": "a" * 65})),
        ("namespace", responses(HI, CALL, OUTPUT, tools=[{"type": "function", "name": "f", "defer_loading": True}])),
        ("invalid id", responses(HI, CALL | {"id": "call_1"}, OUTPUT)),
        ("duplicate item", responses(HI, FOLLOWER, FOLLOWER)),
        ("following item", responses(HI, REASONING)),
        ("following item", responses(HI, REASONING, HI)),
        ("following item", responses(HI, REASONING, assistant("Yes."))),
        ("store is false", responses(HI, REASONING, FOLLOWER, store=False)),
        ("status", responses(HI, REASONING | {"status": "completed"}, FOLLOWER)),
        ("parsed_arguments", responses(HI, CALL | {"parsed_arguments": None}, OUTPUT)),
        ("parts are not permitted", responses(HI, assistant({"type": "input_text", "text": "Yes."}))),
    ],
    "bedrock-converse": [
        ("belong in the URL", converse(user(WORDS), modelId="m")),
        ("start with a user", converse(assistant(WORDS), user(WORDS))),
        ("alternate", converse(user(WORDS), user(WORDS))),
        ("no prefill", converse(user(WORDS), assistant(WORDS))),
        ("unexpected role", converse(user(WORDS), said("system", WORDS))),
        ("non-empty array", converse(user())),
        ("text must be non-empty", converse(user({"text": " "}, POINT))),
        ("exactly one key", converse(user(text()))),
        ("toolConfig must be defined", {"messages": aws_loop()}),
        ("at least one tool", converse(user(WORDS), toolConfig={"tools": []})),
        ("without a toolResult", converse(*aws_loop(WORDS))),
        ("unexpected toolResult", converse(user(aws_result()))),
        ("before other blocks", converse(*aws_loop(WORDS, aws_result()))),
        ("must be unique", converse(*aws_loop(), *aws_loop()[1:])),
        ("invalid toolUseId", converse(*aws_loop(call=aws_use(toolUseId="a b")))),
        ("invalid tool name", converse(*aws_loop(call=aws_use(name="a.b")))),
        ("blank key", converse(*aws_loop(call=aws_use(input={"": 1})))),
        ("error result", converse(*aws_loop(aws_result(content=[], status="error")))),
        ("should be an object", converse(*aws_loop(aws_result(content=[{"json": [1]}])))),
        ("needs a text block", converse(user(DOCUMENT))),
        ("duplicate document", converse(user(WORDS, DOCUMENT, DOCUMENT))),
        ("invalid document name", converse(user(WORDS, {"document": DOCUMENT["document"] | {"name": "a.txt"}}))),
        ("beside tool results", converse(*aws_loop(aws_result(), WORDS, DOCUMENT))),
        ("results alone", converse(*aws_loop(aws_result(), WORDS)), "us.meta.llama4"),
        ("maximum of 4", converse(user(*[WORDS, POINT] * 5))),
        ("must not come after", converse(user(WORDS, POINT, WORDS, {"cachePoint": {"type": "default", "ttl": "1h"}}))),
        ("nothing before it", converse(user(POINT, WORDS))),
        ("not a PDF", converse(user(WORDS, DOCUMENT, POINT))),
        ("on Nova", converse(*aws_loop(aws_result(), POINT)), "us.amazon.nova-pro-v1:0"),
        ("takes no cache marker", converse(user(WORDS, POINT)), "us.meta.llama4"),
        ("takes no signature", converse(user(WORDS), assistant(AWS_THOUGHT, WORDS), user(WORDS)), "qwen.qwen3"),
        ("needs its signature", converse(*aws_loop(call={"reasoningContent": {"reasoningText": WORDS}}))),
    ],
    "gemini": [
        ("at least one message", gemini()),
        ("unexpected role", gemini(("assistant", WORDS), ASKS)),
        ("end with a user", gemini(ASKS, ("model", WORDS))),
        ("parts must be non-empty", gemini(ASKS, ("model",), ASKS)),
        ("text must be non-empty", gemini(("user", {"text": ""}))),
        ("one datum", gemini(("user", WORDS | answer()))),
        ("0 function responses for 1", gemini(ASKS, CALLS, ASKS)),
        ("2 function responses for 1", gemini(ASKS, CALLS, ("user", answer(), answer()))),
        ("directly after a user", gemini(ASKS, ("model", WORDS), CALLS, ("user", answer()))),
        ("no text beside", gemini(ASKS, CALLS, ("user", answer(), WORDS))),
        ("names are not", gemini(ASKS, CALLS, ("user", answer(name="g")))),
        ("unexpected response id", gemini(ASKS, CALLS, ("user", answer(id="b")))),
        ("should be an object", gemini(ASKS, CALLS, ("user", answer(response="x")))),
        ("$ref", gemini(ASKS, CALLS, ("user", answer(response={"a": [{"$ref": "#/x"}]})))),
        ("missing its signature", gemini(ASKS, UNSIGNED, ("user", answer()))),
        ("cachedContent excludes", gemini(ASKS, cachedContent="c", tools=[])),
    ],
}
ACCEPTED = [
    ("anthropic", claude(HI, assistant(THOUGHT, use(), use("b")), user(result()), user(result("b")), HI, SYSTEM)),
    (
        "anthropic",
        claude(HI, assistant(use()), user(result(status="running")), assistant("Wait."), user(result()), tools=[WAIT]),
    ),
    ("anthropic", claude(assistant(SUMMARY), user("\N{GRINNING FACE} and \\ud83d"))),
    ("openai-chat", chat(SYSTEM, HI, *[chat_call(), chat_result()] * 2, HI, HI)),
    ("openai-responses", responses(HI, REASONING, FOLLOWER, CALL, OUTPUT)),
    ("bedrock-converse", converse(*aws_loop(aws_result(), POINT, WORDS))),
    ("gemini", gemini(ASKS, UNSIGNED, ("user", answer()), ASKS, CALLS, ("user", answer()))),
]


@pytest.mark.parametrize(
    ("wire", "case"), [pytest.param(wire, case, id=f"{wire}: {case[0]}") for wire in WIRES for case in REFUSED[wire]]
)
def test_a_body_that_breaks_a_rule_is_refused_for_it(wire, case):
    reason, body, model = (*case, MODELS[wire])[:3]
    assert reason in refusal(wire, body, model=model)
    with pytest.raises(Refused):
        Provider().respond(wire, body, model=model)


@pytest.mark.parametrize(("wire", "body"), ACCEPTED)
def test_a_sound_body_passes(wire, body):
    assert refusal(wire, body, model=MODELS[wire]) is None


def after_thinking(wire, turns=1):
    """A body after some turns of signed thinking, each followed by a new question."""
    provider = Provider()
    question = {"gemini": gemini(ASKS)["contents"][0], "bedrock-converse": user(WORDS)}.get(wire, HI)
    body = {"anthropic": claude, "openai-responses": responses, "bedrock-converse": converse}.get(wire, gemini)()
    history = body.get("messages", body.get("input", body.get("contents")))
    history.append(copy.deepcopy(question))
    for _ in range(turns):
        match provider.respond(wire, body, model=MODELS[wire], say=Say(thinking="Hm.")):
            case {"content": content}:
                history.append(assistant(*content))
            case {"output": {"message": message}} | {"candidates": [{"content": message}]}:
                history.append(message)
            case {"output": items}:
                history += items
        history.append(question)
    return body, history


@pytest.mark.parametrize("wire", ["anthropic", "openai-responses", "bedrock-converse", "gemini"])
def test_reasoning_is_bound_to_its_account_and_model(wire):
    body, _ = after_thinking(wire)
    body.pop("model", None)
    assert refusal(wire, body, model=MODELS[wire]) is None
    assert "another account" in refusal(wire, body, model=MODELS[wire], account="other")
    assert "another model" in refusal(wire, body, model=OTHER_MODELS[wire])


@pytest.mark.parametrize("wire", ["anthropic", "bedrock-converse"])
@pytest.mark.parametrize(
    ("old", "new", "binding"),
    [
        ('"Hi"', '"Ho"', "prefix"),
        ('"messages"', '"system": [{"text": "New"}], "messages"', "prefix"),
        ("Hm", "Ha", "content"),
    ],
)
def test_claudes_thinking_is_bound_to_what_produced_it(wire, old, new, binding):
    body, _ = after_thinking(wire)
    assert f"another {binding}" in refusal(wire, json.dumps(body).replace(old, new, 1), model=MODELS[wire])


def test_claudes_thinking_is_bound_to_the_tools_but_not_to_markers_or_spelling():
    body, history = after_thinking("anthropic")
    history[0] = user({"cache_control": MARK, "text": "Hi", "type": "text"})
    assert refusal("anthropic", body) is None
    assert "another prefix" in refusal("anthropic", body | {"tools": [TOOL]})


@pytest.mark.parametrize(("removed", "passes"), [([1], True), ([5], True), ([1, 3, 5], True), ([3], False)])
def test_thinking_may_go_from_either_end_but_not_from_the_middle(removed, passes):
    body, history = after_thinking("anthropic", turns=3)
    for at in removed:
        del history[at]["content"][0]
    assert (refusal("anthropic", body) is None) == passes


def test_a_clients_summary_voids_the_tails_thinking_and_a_signed_one_keeps_it():
    body, history = after_thinking("anthropic", turns=2)
    assert "another prefix" in refusal("anthropic", claude(user("So far."), *history[2:]))
    request = body | {"compaction": {"type": "summarize"}}
    [block] = Provider().respond("anthropic", request, say=Say(compaction="So far."))["content"]
    compacted = [assistant(block), *history[2:]]
    later = assistant(*Provider().respond("anthropic", claude(*compacted), say=Say(thinking="Hm."))["content"])
    assert refusal("anthropic", claude(*compacted, later, HI)) is None
    assert "another prefix" in refusal("anthropic", claude(*compacted, HI, later, HI))
    assert "another content" in refusal("anthropic", claude(assistant(block | {"content": "Edited."}), HI))


def test_what_precedes_the_servers_compaction_may_be_dropped():
    reply = Provider().respond("anthropic", claude(HI), say=Say(compaction="So far.", thinking="Hm."))
    for earlier in ([HI], []):
        assert refusal("anthropic", claude(*earlier, assistant(*reply["content"]), HI)) is None


def test_thinking_behind_an_open_call_is_kept_while_it_is_valid():
    manual = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    _, call = Provider().respond("anthropic", claude(HI), say=Say(thinking="Hm.", calls=[("f", {})]))["content"]
    loop = [HI, assistant(call), user(result(call["id"]))]
    assert "must be kept" in refusal("anthropic", claude(*loop, **manual))
    assert refusal("anthropic", claude(*loop, **manual, system="New")) is None


def test_an_item_with_an_id_needs_the_reasoning_that_led_to_it():
    body, history = after_thinking("openai-responses")
    del history[1]
    assert "required reasoning item" in refusal("openai-responses", body)
    del history[1]["id"]
    assert refusal("openai-responses", body) is None


def test_a_signature_that_was_cut_or_encoded_again_is_refused():
    body, history = after_thinking("gemini")
    part = history[1]["parts"][-1]
    signature = part["thoughtSignature"]
    for spoilt in (signature[:-4], base64.b64encode(signature.encode()).decode()):
        part["thoughtSignature"] = spoilt
        assert "invalid signature" in refusal("gemini", body, model=MODELS["gemini"])
