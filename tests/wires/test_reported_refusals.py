"""Histories that providers are publicly reported to refuse. support/provider/reported.py names each rule's source."""

import base64
import struct

import pytest

from support.provider import MODELS, Provider, Say, refusal
from support.provider.reported import GEMMA, QWEN, TEXT_ONLY
from turnstore import Image, Profile, Tool
from turnstore.testing import assert_extends

JPEG = base64.b64encode(b"\xff\xd8\xff\xe0" + bytes(20)).decode()
CALL = Say(calls=[("lookup", {})])


def png(height=600, padding=0):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 800, height) + bytes(16 + padding)


@pytest.fixture
def chat_on(memory):
    def make(wire, model=None, **fields):
        agent = Profile(wire=wire, model=model or MODELS[wire], tools=[Tool("lookup")], **fields)
        return memory.conversation(None, agent)

    return make


def answered(turn, say=None, **fields):
    """The turn's next request, once the strict provider has accepted and answered it."""
    request = turn.request()
    turn.record(Provider().respond(request.wire, request.body, model=request.model, say=say or Say()) | fields)
    return request


def returned(chat, content):
    """The request that carries a tool's result. The turn after it must be accepted too, and extend it."""
    with chat.turn("Look.") as turn:
        answered(turn, CALL)
        turn.tool_result(turn.reply.tool_calls[0].id, content)
        request = answered(turn)
    with chat.turn("And now?") as turn:
        assert_extends(request, answered(turn))
    return request


def omitted(request):
    return [omission.what for omission in request.omitted]


def own_image(wire, kind, data):
    if wire == "anthropic":
        return {"type": "image", "source": {"type": "base64", "media_type": f"image/{kind}", "data": data}}
    return {"image": {"format": kind, "source": {"bytes": data}}}


@pytest.mark.parametrize("wire", ["anthropic", "bedrock-converse"])
@pytest.mark.parametrize(
    ("kind", "data", "mended", "rule"),
    [
        ("png", JPEG, "an image's type, written as image/jpeg", "does not match"),
        ("svg+xml", "PHN2Zy8+", "image (image/svg+xml)", "jpeg, png, gif or webp"),
        ("png", base64.b64encode(png(8001)).decode(), "image over 8000 pixels", "8000 pixels"),
    ],
)
def test_an_image_that_claude_refuses_is_relabelled_or_left_out(chat_on, wire, kind, data, mended, rule):
    message = {"role": "user", "content": [own_image(wire, kind, data)]}
    body = {"messages": [message]} | ({"model": MODELS[wire], "max_tokens": 9} if wire == "anthropic" else {})
    assert rule in refusal(wire, body, model=MODELS[wire])
    request = returned(chat_on(wire), message["content"])
    assert (omitted(request), data.encode() in request.body) == ([mended], data == JPEG)
    with chat_on(wire).turn(message) as turn:
        assert omitted(answered(turn)) == [mended]


@pytest.mark.parametrize(
    ("wire", "image", "expected"),
    [
        ("anthropic", {"height": 8000, "padding": 4_000_000}, []),
        ("anthropic", {"padding": 7_900_000}, ["image over 10 MB"]),
        ("bedrock-converse", {"padding": 4_000_000}, ["image over 5 MB"]),
        ("gemini", {"height": 8001}, []),
    ],
)
def test_only_an_image_over_its_providers_limit_is_left_out(chat_on, wire, image, expected):
    with chat_on(wire).turn(Image(png(**image))) as turn:
        assert omitted(answered(turn)) == expected


def test_bedrocks_documents_get_distinct_names_that_it_takes(chat_on):
    def document(name):
        return {"document": {"format": "pdf", "name": name, "source": {"bytes": "JVBERi0="}}}

    chat = chat_on("bedrock-converse")
    for names in (["report.pdf", "report.pdf", "my_notes", "my_notes"], ["報告", "a  b", "x" * 201]):
        chat.append({"role": "user", "content": [{"text": "Read these."}, *map(document, names)]})
    body = returned(chat, [document("report.pdf")]).body
    assert b'"name":"my_notes"' in body and b'"name":"report pdf (3)"' in body


@pytest.mark.parametrize(
    ("wire", "model", "role"),
    [
        ("openai-chat", QWEN, "user"),
        ("openai-responses", QWEN, "user"),
        ("openai-chat", GEMMA, "user"),
        ("openai-chat", "gpt-5.5", "system"),
    ],
)
def test_a_later_system_message_is_the_users_where_the_template_refuses_it(chat_on, wire, model, role):
    chat = chat_on(wire, model, system="Be brief.")
    chat.append("Hi", {"role": "assistant", "content": "Hello."}, {"role": "system", "content": "Speak French."})
    assert f'"role":"{role}","content":"Speak French."'.encode() in returned(chat, "Late.").body


def test_roles_alternate_where_the_template_insists(chat_on):
    chat, said = chat_on("openai-chat", GEMMA), {"role": "assistant", "content": "Welcome."}
    chat.append(said, said, "One.", "Two.")
    returned(chat, "Late.")
    with chat.fork(boundary="For reference only.").turn("Why?") as turn:
        answered(turn, CALL)
    with chat.turn("Look again.") as turn:
        answered(turn, CALL)
    with chat.turn("Never mind.") as turn:
        assert answered(turn).body.count(b'"OK."') == 3


@pytest.mark.parametrize(("model", "expected"), [(TEXT_ONLY, ["image"]), ("deepseek-v4-flash-vision-exp", [])])
def test_an_image_is_left_out_for_a_model_that_takes_text_alone(chat_on, model, expected):
    with chat_on("openai-chat", model).turn(["What is this?", Image(png())]) as turn:
        assert omitted(answered(turn)) == expected


@pytest.mark.parametrize(("model", "expected"), [("gemini-2.5-flash", ["file in a tool's result"]), (None, [])])
def test_a_file_in_a_result_is_left_out_before_gemini_3(chat_on, model, expected):
    request = returned(chat_on("gemini", model), ["The chart:", Image(png())])
    assert omitted(request) == expected and b"The chart:" in request.body


def test_an_item_id_that_a_server_used_twice_is_sent_once(chat_on):
    chat, text = chat_on("openai-responses"), {"type": "output_text", "text": "Hello.", "annotations": []}
    item = {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed", "content": [text]}
    for _ in range(3):
        with chat.turn("Hi") as turn:
            request = answered(turn, output=[item])
    assert (request.body.count(b"msg_0"), request.body.count(b"Hello.")) == (1, 2)
