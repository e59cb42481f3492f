"""Hostile text, and more of everything than fits on a screen."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from support.agents import exchange, profile, talk
from support.provider import Say
from turnstore.service.app import VIEWER

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
ESCAPES, SHOWN = "\x1b[31mred\x00\x9b\u202eevil", "␛[31mred␀\\u009b\\u202eevil"


def test_no_script_can_turn_text_into_markup():
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|srcdoc|eval\(|setHTML")
    scripts = list(VIEWER.rglob("*.js"))
    assert scripts and [path.name for path in scripts if sinks.search(path.read_text())] == []


def test_stored_markup_and_escapes_show_as_text_on_every_page(visitor, shown):
    id, text = f"../{MARKUP}?a=1&b=%2F#@9", f"hostile {MARKUP} {ESCAPES}"
    agent = profile(name=MARKUP, system=text)
    chat = shown.conversation(id, agent, owner=MARKUP, metadata={"title": text, MARKUP: text})
    picture = {"type": "image", "source": {"type": "url", "url": "https://tracker.invalid/pixel.png"}}
    with chat.turn({"role": "user", "content": [{"type": "text", "text": text}, picture]}) as turn:
        first, reply = exchange(turn, Say(text, calls=[("lookup", {MARKUP: text})]))
        turn.tool_result(reply.tool_calls[0].id, text, is_error=True)
        exchange(turn, Say(text))
    chat.compact(text)
    fork = chat.fork(id="javascript:alert(3)", boundary=text, profile=profile(name=MARKUP, system=f"other {text}"))
    last = talk(fork, text)

    for view, params, wanted in [
        ("", {"owner": MARKUP}, text),
        ("overview", {"owner": MARKUP, "by": "agent"}, MARKUP),
        ("search", {"q": f"hostile {MARKUP}"}, "<script>"),
        ("transcript", {"branch": id}, text),
        ("transcript", {"branch": fork.id}, text),
        ("requests", {"branch": id, "forks": 1}, MARKUP),
        ("request", {"id": first.id}, text),
        ("compare", {"earlier": first.id, "later": last.id}, text),
        ("transcript", {"branch": f"no {MARKUP}"}, MARKUP),
    ]:
        page = visitor.open(f"{view}?{urlencode(params)}")
        page.evaluate("""() => {
            for (const fold of document.querySelectorAll("details")) fold.open = true;
            return new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        }""")
        drawn = page.locator("main").text_content()
        assert wanted.replace(ESCAPES, SHOWN) in drawn and not re.search("[\x00\x1b\x9b\u202e]", drawn), view
        assert page.locator("main :is(img, script, [onerror], a[href]:not([href^='#/']))").count() == 0
    visitor.expect_failures(404)


def fetched(visitor):
    """How many messages, and bytes, the API has given."""
    bodies = [request.response().body() for request in visitor.requests if "/v1/" in request.url]
    return sum(body.count(b'"parts":') for body in bodies), sum(map(len, bodies))


def test_only_a_page_of_a_10_000_message_branch_is_fetched(visitor, shown):
    chat = shown.conversation("long", profile())
    roles = ("user", "assistant")
    points = [m.point for m in chat.append(*({"role": roles[n % 2], "content": f"line {n}."} for n in range(10_000)))]
    page = visitor.open("transcript?branch=long")
    expect(page.get_by_text("line 9999.")).to_be_in_viewport()
    messages, size = fetched(visitor)
    assert messages == 50 and size < 50_000
    expect(page.locator(".head")).to_contain_text("Not verified")

    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".prose")).to_have_text([f"line {n}." for n in range(9900, 10_000)])
    expect(page.get_by_text("line 9950.")).to_be_in_viewport()

    visitor.open(f"transcript?branch=long&at={points[5000]}")
    expect(page.locator(".target", has_text="line 5000.")).to_be_in_viewport()
    page.get_by_role("button", name="Show later").click()
    expect(page.locator(".prose")).to_have_text([f"line {n}." for n in range(4990, 5100)])
    assert fetched(visitor)[0] == 211

    with chat.turn("last") as turn:
        request = turn.request()
    visitor.open(f"request?id={request.id}")
    expect(page.get_by_role("heading", name="10,001 messages")).to_be_visible()
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".prose")).to_have_text([*(f"line {n}." for n in range(9941, 10_000)), "last"])


def test_a_huge_message_comes_in_steps_and_downloads_whole(visitor, shown):
    text = "start " + "x" * 5_000_000
    with shown.conversation("huge", profile(system="policy " * 200_000)).turn(text) as turn:
        request = turn.request()
    expect(visitor.open(f"request?id={request.id}").locator(".view")).to_contain_text("shown only from its start")
    page = visitor.open("transcript?branch=huge")
    expect(page.locator(".head")).to_contain_text("Verified")
    assert fetched(visitor)[1] < 100_000
    page.get_by_role("button", name="Show more").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all of it").click()
    assert len(page.locator(".prose").text_content()) == 200_000
    assert json.loads(download.value.path().read_bytes())["text"] == text


def test_a_tree_of_1_000_siblings_and_1_000_levels_stays_small_and_legible(visitor, shown):
    root = deep = shown.conversation("thicket", profile())
    root.append("hello")
    for number in range(1000):
        root.fork(id=f"wide-{number}")
    for number in range(1000):
        deep = deep.fork(id=f"deep-{number}")
    page = visitor.open("transcript?branch=deep-999")
    current, rows = page.locator(".node[aria-selected=true]"), page.get_by_role("treeitem")
    expect(current).to_be_in_viewport()
    expect(current).to_have_attribute("aria-level", "1001")
    assert rows.count() < 30 and page.locator(".tree path").count() < 60
    assert min(page.locator(".node > :first-child").evaluate_all("all => all.map(name => name.clientWidth)")) > 100

    page.get_by_label("Find a branch").fill("wide-500")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("wide-501")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".node.active", has_text="thicket")).to_be_in_viewport()
