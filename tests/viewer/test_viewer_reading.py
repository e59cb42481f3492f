"""What a request, a message or a comparison shows."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from support import transcripts
from support.agents import calling, exchange, profile, talk
from support.provider import Provider, Say
from turnstore import Tool
from turnstore.importers import import_file

CODE = 'def greet(name):\n    return f"Hello, {name}"\n'
REPLY = """## Done

I changed **two** things:

1. `greet` takes a name
2. See [the docs](https://docs.invalid/greet) and ![a chart](https://tracker.invalid/pixel.png)

| File | Lines |
|---|---|
| greet.py | 2 |

```python
print(greet("<b>you</b>"))
```

<img src=x onerror=alert(1)>
"""


def test_a_request_shows_its_reply_or_its_error_and_leads_to_its_own_place_in_the_transcript(visitor, shown):
    chat = shown.conversation("outcomes", profile())
    kept = talk(chat, "First?", Say("The kept reply."))
    head = chat.head
    rewound = talk(chat, "Second?", Say("The rewound reply."))
    chat.rewind(head)
    with chat.turn("Third?") as turn:
        failed = turn.request()
        turn.fail("Overloaded: try later.")
        exchange(turn, Say("Another request's reply."))

    def shown_in_transcript(request, outcome):
        page = visitor.open(f"request?id={request.id}")
        expect(page.locator(".outcome")).to_contain_text(outcome)
        last_sent = page.locator(".message", has=page.locator(".point")).last
        assert page.locator(".outcome").bounding_box()["y"] > last_sent.bounding_box()["y"]
        return visitor.follow(page.get_by_role("link", name="Show in transcript"))

    page = shown_in_transcript(kept, "The kept reply.")
    expect(page.locator(".target .prose")).to_have_text("The kept reply.")
    expect(page.get_by_role("note")).to_have_count(0)

    shown_in_transcript(rewound, "The rewound reply.")
    expect(page.locator(".target .prose")).to_have_text("The rewound reply.")
    expect(page.get_by_role("note")).to_contain_text("was rewound")

    shown_in_transcript(failed, "Overloaded: try later.")
    expect(page.get_by_role("note")).to_contain_text("It failed, so it has no reply.")
    expect(page.locator(".target, .message:focus")).to_have_count(0)


def test_a_request_sets_apart_its_turns_context_and_queued_input(visitor, shown):
    chat = shown.conversation("steered", profile())
    with chat.turn("Find it.", context="It is noon.") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        chat.enqueue("Be quick.")
        turn.tool_result(call.id, "Found.")
        request, _ = exchange(turn)
    inputs = visitor.open(f"request?id={request.id}").locator("details", has_text="Context and queued input")
    inputs.locator("summary").click()
    expect(inputs.locator(".message")).to_contain_text(["Sent in its own turn only.", "queued during the turn"])
    expect(inputs.locator(".prose")).to_have_text(["It is noon.", "Be quick."])
    expect(visitor.open(f"request?id={talk(chat, 'Next.').id}").locator(".view")).not_to_contain_text("queued input")


def test_an_imported_coding_session_shows_code_edits_json_markdown_and_reasoning(visitor, shown, tmp_path):
    def use(id, name, **arguments):
        session.reply({"type": "tool_use", "id": id, "name": name, "input": arguments})

    session = transcripts.Session("coding")
    session.user("Keep my **stars** as I typed them.")
    session.reply({"type": "thinking", "thinking": "A name is needed.\nSo add one.", "signature": "c2ln"}, id="m2")
    use("w", "Write", file_path="greet.py", content=CODE)
    session.result("w", '{"bytes":12345678901234567890123,"ratio":0.10,"tags":["é"]}')
    use("e", "Edit", file_path="greet.py", old_string=CODE, new_string=CODE.replace("Hello", "Welcome"))
    session.result("e", json.dumps({"output": "one\ntwo", "exit": 0}))
    session.reply(REPLY)
    import_file(shown, session.save(tmp_path / "coding.jsonl"))

    page = visitor.open("transcript?branch=coding")
    for summary in page.locator("summary").all():
        summary.click()
    thought, write, written, edit, edited = page.locator("details").all()
    assert thought.locator(".prose").inner_text() == "A name is needed.\nSo add one."
    assert write.locator("pre").all_text_contents() == ["greet.py", CODE]
    indented = '{\n  "bytes": 12345678901234567890123,\n  "ratio": 0.10,\n  "tags": [\n    "é"\n  ]\n}'
    assert written.locator("pre").all_text_contents() == [indented]
    assert edit.locator("del mark, ins mark").all_text_contents() == ["Hello", "Welcome"]
    expect(edit.locator(".diff > div").first).to_have_text("def greet(name):")
    assert edited.locator("pre").all_text_contents() == ["one\ntwo", "0"]

    expect(page.locator(".user .prose")).to_have_text("Keep my **stars** as I typed them.")
    reply = page.locator(".markdown").last
    expect(reply.locator("h3, strong, li code, td, pre")).to_have_text(
        ["Done", "two", "greet", "greet.py", "2", 'print(greet("<b>you</b>"))']
    )
    expect(reply).to_contain_text("the docs (https://docs.invalid/greet)")
    expect(reply.locator("p").last).to_have_text("<img src=x onerror=alert(1)>")
    expect(reply.locator("a, img, b")).to_have_count(0)


def test_markdown_that_is_nested_too_deep_shows_whole_as_its_source(visitor, shown):
    texts = ["> " * 30 + "the innermost words", "*" * 2000 + "stressed" + "*" * 1000]
    shown.conversation("nested", profile()).append(
        *(message for text in texts for message in ("Go on.", {"role": "assistant", "content": text}))
    )
    expect(visitor.open("transcript?branch=nested").locator(".assistant .prose")).to_have_text(texts)


def test_a_link_to_a_rewound_message_says_so_and_an_excluded_one_is_marked(visitor, shown):
    chat = shown.conversation("undone", profile())
    with chat.turn("Look it up.") as turn:
        caller = exchange(turn, calling())[1]
        turn.tool_result(caller.tool_calls[0].id, "A secret.")
        exchange(turn, Say("Kept."))
    chat.exclude(caller.point)
    head = chat.head
    chat.exclude(chat.transcript()[0].point)
    [regretted] = chat.append("Regretted.")
    chat.rewind(head)
    chat.append("Instead.")

    page = visitor.open(f"transcript?branch=undone&at={regretted.point}")
    expect(page.locator(".point-notice + .target")).to_be_focused()
    expect(page.locator(".target")).to_contain_text("Regretted.")
    expect(page.get_by_role("note")).to_contain_text(f"the branch went back to point {head}")
    expect(page.locator(".excluded")).to_contain_text(["Call", "A secret."])
    expect(page.get_by_text("Later requests leave it out.")).to_have_count(2)
    expect(visitor.open("transcript?branch=undone").locator(".view")).not_to_contain_text("Regretted.")
    expect(visitor.open("transcript?branch=undone&at=999").get_by_role("note")).to_contain_text("no point 999")


def test_the_one_break_among_130_requests_is_a_click_away_with_its_waste(visitor, shown):
    agent = profile(system="Be exact. " * 700)
    provider, chat = Provider(), shown.conversation("busy", agent)
    requests = []
    for number in range(130):
        if number == 17:
            chat = shown.conversation("busy", replace(agent, system=f"{agent.system} It is noon."))
        with chat.turn(f"question {number}") as turn:
            requests.append(exchange(turn, Say("Yes."), provider)[0])
    points = [f"@{request.point}" for request in requests]
    page = visitor.open("requests?branch=busy")
    names = page.locator("tbody td:first-child")
    expect(names).to_have_text(points[80:])
    visitor.follow(page.get_by_role("link", name="Older"))
    expect(names).to_have_text(points[30:80])
    expect(page.locator(".view")).to_contain_text("Requests 31 to 80 of 130")
    expect(page.locator(".waste")).to_have_count(0)

    wasted = chat.ledger()[17].wasted
    for only in ("Breaks", "Waste"):
        visitor.follow(page.get_by_role("link", name=only, exact=True))
        expect(names).to_have_text([points[17]])
        expect(page.locator("tbody .waste")).to_have_text(f"${wasted:.4f}")


def many_tools():
    fields = {f"field_{number}": {"type": "string", "description": "Says which. " * 5} for number in range(8)}
    return [Tool(f"tool_{n}", f"Does job {n}.", {"type": "object", "properties": fields}) for n in range(40)]


def compared(visitor, shown, id, earlier, later):
    requests = [talk(shown.conversation(id, agent), "Go.") for agent in (earlier, later)]
    return visitor.open(f"compare?earlier={requests[0].id}&later={requests[1].id}")


def section(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


@pytest.mark.parametrize("wire", ["anthropic", "gemini", "bedrock-converse"])
def test_40_tools_are_all_shown_and_their_reordering_is_one_line(visitor, shown, wire):
    tools = many_tools()
    page = compared(visitor, shown, f"tools-{wire}", profile(wire, tools=tools), profile(wire, tools=tools[::-1]))
    expect(section(page, "Tools").locator(".badge")).to_have_text(["Reordered"])
    assert section(page, "Tools").bounding_box()["height"] < 200

    visitor.open(f"request?id={shown.branch(f'tools-{wire}').requests()[0].id}")
    page.locator("summary", has_text="40 tools").click()
    expect(page.locator("details details summary")).to_have_text([tool.name for tool in tools])
    page.locator("details details summary").last.click()
    assert "field_7" in json.dumps(json.loads(page.locator("details details pre").inner_text()))
    expect(page.locator(".view")).not_to_contain_text("shown only from its start")


def test_tools_that_came_went_changed_or_were_respelled_are_each_named(visitor, shown):
    a, b, c, d, e = many_tools()[:5]
    later = [replace(a, description="Does task 0."), replace(b, parameters=dict(reversed(b.parameters.items()))), c, e]
    page = compared(visitor, shown, "retooled", profile(tools=[a, b, c, d]), profile(tools=later))
    expect(section(page, "Tools").locator("p")).to_have_text(
        ["Added tool_4", "Removed tool_3", "Keys reordered tool_1", "Changed tool_0"]
    )
    expect(section(page, "Tools").locator("mark")).to_have_text(["job", "task"])


def test_two_changes_in_one_long_line_are_all_that_is_marked(visitor, shown):
    rules = " ".join(f"Rule {number} always holds." for number in range(600))
    prompts = [f"It is {day}. {rules} The user is {name}." for day, name in (("Monday", "Ada"), ("Friday", "Bo"))]
    page = compared(visitor, shown, "one-line", *(profile(system=prompt) for prompt in prompts))
    expect(section(page, "System prompt").locator("mark")).to_have_text(["Monday", "Ada", "Friday", "Bo"])
    assert len(rules) > 13_000 and len(section(page, "System prompt").inner_text()) < 1000


def test_a_result_at_a_pages_edge_bears_its_own_calls_name_though_ids_repeat(visitor, shown):
    def step(number):
        call = {"id": "call_0", "type": "function", "function": {"name": f"tool_{number}", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "call_0", "content": f"from tool_{number}"}
        return {"role": "assistant", "content": None, "tool_calls": [call]}, result

    chat = shown.conversation("repeats", profile("openai-chat"))
    chat.append("Go.", *(message for number in range(55) for message in step(number)))
    with chat.turn("Done?") as turn:
        request = turn.request()

    for address, pages in (("transcript?branch=repeats", (25, 50)), (f"request?id={request.id}", (15, 30))):
        page = visitor.open(address)
        for count in pages:
            expect(page.locator(".message").first).to_contain_text("Result")
            results = [f"Resulttool_{number}from tool_{number}" for number in range(55 - count, 55)]
            expect(page.locator(".tool summary")).to_have_text(results)
            page.get_by_role("button", name="Show earlier").click()
            expect(page.locator(".tool")).not_to_have_count(count)
