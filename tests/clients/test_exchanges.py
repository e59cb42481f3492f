"""Real exchanges with the five providers, through the store. Run with -s for the counts."""

import json
import re
import unicodedata
from collections import Counter
from itertools import takewhile, zip_longest
from types import SimpleNamespace

import pytest

from support import corpus
from support.agents import HISTORY_KEYS, history, profile
from support.provider import WIRES, framing, refusal
from turnstore import InvalidInput, Profile, compare
from turnstore_projections.wires import wire_named

# Each reason why a check may fail, and the failures that it explains: "source model: check: message".
EXCEPTIONS = {
    "the call is in a history that the server keeps": r"(conversation_id|previous_response_id).*No tool call",
    "the request has a system prompt and no message": r"(without_system_prompt|instructions_only).*nothing to send",
    "a background response, still queued": r"background_mode.*still queued",
    "the stream ends in the provider's error": r"tool_use_failed_error_streaming.*the stream is cut",
    "after a system message only the model may speak": r"forked: .*only the model may speak",
    "the strict provider refuses the real client's own request too": r"\(lenient\): forked: \S+ refuses",
    "the strict provider does not know Mistral's thinking parts": r"mistral.*thinking parts are not permitted",
    "the client rewrote reasoning as <think> text": r"(gpt-oss|kimi|qwen|modified_history).*lacks \.(content|role)",
    "the client put in or replaced a blank text": r"(anthropic/test_tools\.|citations_v1).*lacks \.content\.text",
    "the client added a field that the response lacks": (
        r"mistral.*lacks \.prefix|deepseek.*lacks \.reasoning$|deferred_capability.*lacks \.namespace"
        r"|file_search_grounding.*lacks \.parts\.toolresponse|model_structured_output.*lacks .*signature"
    ),
    "the client changed the call's id": r"(variant_c|test_openai_responses_stream\.).*lacks \.(toolcalls\.id|callid)",
    "the client rewrote or added a tool search": r"tool_search.*lacks .*\.(queries|paths)",
    "the stream has two ciphertexts of one reasoning item; we keep the last": r"stream.*lacks \.encryptedcontent",
    "the client answered a call that Gemini called invalid": r"return_matrix.*vertex.*lacks \.parts\.functioncall$",
    "the client moved a signature to another part": r"ruby_llm.*gemini.*lacks \.parts\.(thought|functioncall\.name)",
}
TO_ASCII = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "--", "…": "..."})


def sent(wire, exchange):
    items = exchange["request"].get(HISTORY_KEYS.get(wire, "messages"), [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def response_bytes(wire, exchange):
    if exchange["stream"] is None:
        return json.dumps(exchange["response"]).encode()
    return b"".join(framing.canned_frames(SimpleNamespace(wire=wire, platform="direct"), exchange["stream"]))


def load(store, wire, exchange):
    """A conversation that holds the request's messages, each equal to the original and in its key order."""
    head, items = wire_named(wire).split(exchange["request"])
    params = {name: value for name, value in head.params.items() if name not in wire_named(wire).server_state}
    agent = Profile(
        wire=wire, model=exchange["model"], system=head.system, tools=head.tools, params=params, cache=False
    )
    chat = store.conversation(None, agent)
    chat.append(*items)
    back = [item for message in chat.transcript() for item in message.items]
    assert json.dumps(back) == json.dumps(items), "the messages came back changed"
    return chat


def record(chat, wire, exchange):
    """The branch on which the response was recorded, with any calls of its reply still open."""
    prefill = [message for message in chat.messages()[-1:] if message.role == "assistant" and not message.tool_calls]
    if prefill:  # the start of a reply is a turn's input
        chat = chat.fork(before=prefill[0].point)
    with chat.turn(*(message.items for message in prefill)) as turn:
        turn.request()
        assert not turn.record(response_bytes(wire, exchange)).partial, "the stream is cut"
        turn.suspend()
    return chat


def echoed(wire, exchange, following):
    """What the real client's next request said back of the reply, if that request continued this one."""
    before, after = sent(wire, exchange), sent(wire, following)
    if plain(after[: len(before)]) != plain(before):
        return []
    return [item for item in takewhile(is_the_models, after[len(before) :]) if plain(item).keys() - {"role"}]


def is_the_models(item):
    if "role" in item:
        return item["role"] in ("assistant", "model")
    return not re.search("_output$|_response$|additional_tools|configuration_update|_trigger", item.get("type", ""))


def plain(value, key=None):
    """Without the differences of spelling that clients and their recorders bring in."""
    if key == "content" and isinstance(value, str) and value:
        value = [{"text": value}]
    if key == "arguments" and isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        fields = ((name.replace("_", "").lower(), field) for name, field in value.items())
        kept = {name: plain(field, name) for name, field in fields if name != "cachecontrol"}
        text = kept.get("type") in ("text", "output_text", "input_text", "message")
        return {n: f for n, f in kept.items() if f not in (None, "", [], {}) and not (text and n == "type")}
    if isinstance(value, list):
        return [kept for item in value if (kept := plain(item)) != {} and "cachepoint" not in str(kept)[:14]]
    if key == "thoughtsignature" and isinstance(value, str):
        return value.replace("-", "+").replace("_", "/")
    return unicodedata.normalize("NFKC", value).translate(TO_ASCII) if isinstance(value, str) else value


def missing(theirs, ours, path=""):
    """The path of the first thing in `theirs` that `ours` lacks, or None."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return next(filter(None, (missing(v, ours.get(key), f"{path}.{key}") for key, v in theirs.items())), None)
    if isinstance(theirs, list) and isinstance(ours, list):
        for item in theirs:
            lacks = [missing(item, own, path) for own in ours]
            if all(lacks):
                return max(lacks, key=len, default=path)
        return None
    return None if theirs == ours else path


def next_request(branch):
    with branch.turn() as turn:
        return turn.request()


def check_accepted(request):
    why = refusal(request.wire, request.body, model=request.model)
    assert why is None, f"{request.wire} refuses: {why}"


def check_echo(chat, echo, response):
    echo = plain(echo)
    for call in (part.get("functioncall", {}) for item in echo for part in item.get("parts", ())):
        if call.get("id", "").encode() not in response:  # Gemini gave none, and the client made one up
            del call["id"]
    lacking = missing(echo, plain(history(chat.payload())[-len(chat.messages()[-1].items) :]))
    assert lacking is None, f"the next payload lacks {lacking}"


def check_translation(chat, other):
    check_accepted(next_request(chat.fork(profile=profile(other), boundary="Go on.")))


def check_fork(chat, point):
    request = next_request(chat.fork(point, boundary="Go on."))
    assert compare(chat.payload(point), request.payload).extends, "the fork does not extend its parent"
    check_accepted(request)


class Tally:
    """Counts the checks that pass, and those that fail for a listed reason."""

    def __init__(self):
        self.passed, self.excused, self.faults = Counter(), Counter(), []

    def run(self, what, source, check, *arguments):
        try:
            result = check(*arguments)
        except (AssertionError, InvalidInput) as error:
            told = f"{source}: {what}: {str(error).splitlines()[0]}"
            if reason := next((why for why, rule in EXCEPTIONS.items() if re.search(rule, told)), None):
                self.excused[what, reason] += 1
            else:
                self.faults.append(told)
            return None
        self.passed[what] += 1
        return result


def run_exchange(tally, store, wire, source, exchange, following):
    if not (chat := tally.run("appended", source, load, store, wire, exchange)):
        return
    what = "recorded from a stream" if exchange["stream"] else "recorded"
    if not (chat := tally.run(what, source, record, chat, wire, exchange)):
        return
    if echo := following and echoed(wire, exchange, following):
        tally.run("echoed", source, check_echo, chat, echo, response_bytes(wire, exchange))
    for other in WIRES:
        if other != wire:
            tally.run("translated", source, check_translation, chat, other)
    lenient = " (lenient)" if refusal(wire, exchange["request"], model=exchange["model"]) else ""
    for message in chat.transcript():
        tally.run("forked", source + lenient, check_fork, chat, message.point)


@pytest.mark.parametrize("wire", WIRES)
def test_every_accepted_exchange_is_recorded_echoed_translated_and_forked(memory, wire):
    tally = Tally()
    for recording in corpus.recordings(wire):
        exchanges = [exchange for exchange in recording["exchanges"] if exchange["status"] == 200]
        for exchange, following in zip_longest(exchanges, exchanges[1:]):
            run_exchange(tally, memory, wire, f"{recording['source']} {exchange['model']}", exchange, following)
    print(f"\n{wire}: {len(corpus.accepted(wire))} accepted exchanges")
    print("  " + ", ".join(f"{count} {what}" for what, count in tally.passed.items()))
    for (what, reason), count in tally.excused.items():
        print(f"  {count} not {what}: {reason}")
    assert tally.faults == []
    assert len(tally.passed) == 6 and tally.excused.total() < tally.passed.total() / 25
