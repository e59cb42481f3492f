"""The main paths, in Chromium, with the service mounted under a prefix."""

import json
import re
from datetime import date, timedelta
from hashlib import sha256

import pytest
from playwright.sync_api import expect

from support.agents import calling, exchange, profile, talk
from support.provider import WIRES, Say
from support.serving import READER


def test_a_shared_link_holds_no_token_and_leads_there_after_signing_in(visitor, new_visitor):
    page = visitor.open("search?q=locker+code")
    page.locator(".hit").click()
    expect(page.locator(".target")).to_contain_text("with a code for the locker")
    assert READER not in page.url and READER not in page.content()

    other = new_visitor()
    other.page.goto(page.url)
    for token in ("not-the-token-0123456789", READER):
        other.page.get_by_label("Token").fill(token)
        other.page.keyboard.press("Enter")
        expected = ".target" if token == READER else "[role=alert]"
        expect(other.page.locator(expected)).to_be_in_viewport()
    assert other.page.url == page.url
    other.page.get_by_role("button", name="Sign out").click()
    expect(other.page.get_by_label("Token")).to_be_focused()
    other.expect_failures(401)


def test_the_printed_link_leaves_its_token_out_of_the_history(visitor):
    history = visitor.page.context.new_cdp_session(visitor.page).send("Page.getNavigationHistory")
    assert history["entries"] and not any(READER in entry["url"] for entry in history["entries"])


def test_the_list_filters_and_pages(visitor, shown):
    for number in range(55):
        shown.conversation(f"bulk-{number}", profile(), owner="bulk", metadata={"n": number}).append(f"Item {number}")
    page = visitor.open("")
    titles = page.locator("a.title")
    page.get_by_label("Owner").fill("bulk")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("owner=bulk"))
    visitor.settled().get_by_role("link", name="Older").click()
    expect(titles).to_have_text([f"Item {number}" for number in range(4, -1, -1)])

    today = date.today()
    for query, expected in {
        "metadata=plan%3Dpro": ["Late wheelset, order 1042"],
        'metadata={"n":7}': ["Item 7"],
        f"agent=billing&since={today - timedelta(1)}&until={today}": ["Late wheelset, order 1042"],
        f"agent=billing&since={today + timedelta(1)}": [],
    }.items():
        assert visitor.open(f"?{query}").locator("a.title").all_inner_texts() == expected
    expect(page.locator(".state")).to_contain_text("No conversation matches")
    expect(visitor.open("?metadata=plan").get_by_role("alert")).to_contain_text("has no value")


def test_search_marks_the_words_and_can_keep_to_one_conversation(visitor, shown):
    shown.conversation("emoji", profile()).append("🚲🚲 the parcel came")
    page = visitor.open("search?q=parcel")
    assert {text.lower() for text in page.locator("mark").all_inner_texts()} == {"parcel"}
    visitor.open("transcript?branch=emoji").get_by_role("link", name="Search this conversation").click()
    page.get_by_label("Words").fill("parcel")
    page.keyboard.press("Enter")
    expect(page.locator(".hit p")).to_have_text(["🚲🚲 the parcel came"])
    expect(visitor.open("search?q=zeppelin").locator(".state")).to_contain_text("No message")


def test_the_transcript_has_agents_folded_tools_and_notices(visitor, shown):
    page = visitor.open("transcript?branch=ticket-42")
    expect(page.locator(".message")).to_have_count(len(shown.branch("ticket-42").transcript()))
    assert set(page.locator(".assistant > header strong").all_inner_texts()) == {"support", "billing"}
    expect(page.locator(".notice")).to_contain_text(re.compile("Compaction.*through point.*Order 1042 is late"))
    result = page.locator(".tool details", has_text="track_parcel")
    expect(result.locator("pre")).to_have_count(0)
    result.locator("summary").click()
    expect(result.locator("pre")).to_contain_text('"day": 20')

    page.get_by_role("treeitem", name="why-late").click()
    expect(page.locator(".inherited")).to_have_count(6)
    expect(page.locator(".inherited + .divider + .notice")).to_contain_text("Fork boundary")
    expect(page.locator(".user:not(.inherited) .prose")).to_have_text(["Why was the parcel held?"])


def test_partial_and_erased_messages_are_notices_and_an_erased_request_says_so(visitor, shown):
    chat = shown.conversation("stopped", profile())
    request = talk(chat, "the secret word", Say("Noted."))
    with chat.turn("Go on.") as turn:
        turn.request()
        response = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Half a"}]}
        turn.record_decoded(response, whole=False)
    chat.redact(chat.transcript()[0].point, reason="asked for")
    page = visitor.open("transcript?branch=stopped")
    expect(page.locator(".notice > header strong")).to_have_text(["Erased", "Partial reply"])
    assert "secret" not in page.content()
    expect(visitor.open(f"request?id={request.id}").get_by_role("alert")).to_contain_text(re.compile("eras|redact"))
    expect(visitor.open("verification?branch=stopped").locator("tbody")).to_contain_text("asked for")
    visitor.expect_failures(410)


@pytest.mark.parametrize("wire", WIRES)
def test_what_the_model_saw_is_readable_and_downloads_exactly(visitor, shown, wire):
    chat = shown.conversation(wire, profile(wire))
    with chat.turn("Where is it? é🚲") as turn:
        call = exchange(turn, Say(calls=[("lookup", {"a": 2**63 + 1})]))[1].tool_calls[0]
        turn.tool_result(call.id, "In the van.")
        request, _ = exchange(turn, Say("On its way."))
    page = visitor.open(f"transcript?branch={wire}")
    page.get_by_role("link", name="What the model saw").last.click()
    expect(page.locator("summary")).to_contain_text(
        ["You are the support agent.", "lookup", request.path, str(2**63 + 1), re.compile("lookup.*In the van")]
    )
    expect(page.locator(".message > header strong")).to_have_text(["User", "Assistant", "Tool", "support"])
    expect(page.get_by_text(sha256(request.body).hexdigest())).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download exact bytes").click()
    assert download.value.path().read_bytes() == request.body


def test_the_chart_shows_each_requests_tokens_and_each_breaks_cause(visitor, shown):
    ledger = shown.branch("ticket-42").ledger()
    page = visitor.open("requests?branch=ticket-42")
    heights = page.locator(".column > i").evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().height)")
    tokens = [count for e in ledger for count in (e.usage.cache_read, e.usage.cache_write, e.usage.input)]
    assert heights == pytest.approx([count * max(heights) / max(tokens) for count in tokens], abs=0.1)
    assert max(heights) > 80
    expect(page.locator(".pin")).to_have_text(["agent swap", "agent swap", "compaction", "system changed"])
    expect(page.locator(".pin.bad")).to_have_text("system changed")
    expect(page.locator(".facts")).to_contain_text(f"Cost${ledger.totals.cost:.4f}")

    page.get_by_role("link", name="Whole conversation").click()
    expect(page.locator(".column")).to_have_count(len(shown.branch("ticket-42").ledger(forks=True)))
    page.locator("tr", has_text="system changed").get_by_role("link", name="Compare").click()
    expect(page.locator(".banner")).to_contain_text("The system prompt changed")
    prompt = page.locator("section", has=page.get_by_role("heading", name="System prompt"))
    expect(prompt.locator("del, ins")).to_have_text(["The time is 10:00.", "The time is 10:05."])


def test_a_comparison_shows_only_the_messages_that_differ(visitor, shown):
    page = visitor.open("compare?branch=ticket-42")
    expect(page.locator(".banner.good")).to_contain_text("extends")
    expect(page.locator(".later .prose")).to_have_text(["Two years on the rims and hubs.", "That is all, thank you."])
    expect(page.locator(".earlier")).to_have_count(0)

    ours, theirs = (shown.branch(id).requests()[-1].id for id in ("offer-voucher", "why-late"))
    page.get_by_label("Earlier request").fill(ours)
    page.get_by_label("Later request").fill(theirs)
    page.keyboard.press("Enter")
    expect(page.locator(".banner.warn")).to_contain_text("A message changed")
    expect(page.locator(".earlier .prose")).to_have_text(["Would a voucher be fair?"])
    expect(page.locator(".later .message")).to_have_count(2)


def test_lines_are_aligned_so_that_both_texts_can_be_read_back(visitor):
    cases = [("abcdef", "axcdyf"), ("", "ab"), ("ab", ""), ("aaa", "aa"), ("abab", "baba"), ("ab" * 1500, "ba" * 1500)]
    script = "async cases => { const {align} = await import('./js/align.js'); return cases.map(c => align(...c)) }"
    results = json.loads(
        visitor.page.evaluate(f"async c => JSON.stringify(await ({script})(c))", [[*map(list, c)] for c in cases])
    )
    for (earlier, later), runs in zip(cases, results, strict=True):
        assert "".join("".join(run["same"] + run["removed"]) for run in runs) == earlier
        assert "".join("".join(run["same"] + run["added"]) for run in runs) == later
    assert [sum(len(run["same"]) for run in runs) for runs in results[:5]] == [4, 0, 0, 2, 3]


def test_following_shows_new_messages_and_takes_back_those_that_are_undone(visitor, shown):
    chat = shown.conversation("live", profile())
    page = visitor.open("transcript?branch=live")
    expect(page.locator(".state")).to_contain_text("No messages yet")
    page.get_by_role("button", name="Follow").click()
    talk(chat, "one", Say("two"))
    expect(page.locator(".prose")).to_have_text(["one", "two"])
    head = chat.head
    with chat.turn("three") as turn:
        exchange(turn, calling())
        expect(page.locator(".head")).to_contain_text("running")
    chat.rewind(head)
    chat.redact(chat.transcript()[0].point)
    expect(page.locator(".message")).to_contain_text(["Erased", "two"])
    expect(page.locator(".message")).to_have_count(2)
    chat.append(*(f"burst {number}" for number in range(120)))
    expect(page.get_by_text("burst 119")).to_be_in_viewport()


def test_following_resumes_after_the_connection_fails(visitor, shown):
    chat = shown.conversation("flaky", profile())
    visitor.page.route("**/branch/follow*", lambda route: route.abort(), times=1)
    page = visitor.open("transcript?branch=flaky&follow=1")
    expect(page.locator(".tools")).to_contain_text("Reconnecting")
    chat.append("while away")
    expect(page.locator(".prose")).to_have_text(["while away"])
    visitor.expect_failures("ERR_FAILED")


def test_failures_are_worded_and_can_be_tried_again(visitor):
    expect(visitor.open("transcript?branch=absent").get_by_role("alert")).to_contain_text("absent")
    visitor.page.route("**/branch/outline*", lambda route: route.fulfill(status=502, body="<h1>Gateway</h1>"), times=1)
    page = visitor.open("transcript?branch=ticket-41")
    expect(page.get_by_role("alert")).to_contain_text("The service answered 502")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".message")).to_have_count(4)
    visitor.expect_failures(404, 502)


def test_a_conversation_whose_root_was_deleted_opens_on_a_fork(visitor, shown):
    root = shown.conversation("rootless", profile(), owner="rootless")
    talk(root, "kept")
    talk(root.fork(id="survivor"), "more")
    root.delete()
    page = visitor.open("?owner=rootless")
    page.locator("a.title").click()
    expect(page.locator(".node.deleted")).to_contain_text("rootless")
    page.get_by_role("link", name="What the model saw").first.click()
    expect(page.get_by_role("heading", name="1 message")).to_be_visible()
    visitor.expect_failures(404, 410)


def test_it_works_by_keyboard_alone(visitor, shown):
    page = visitor.open("")
    press = page.keyboard.press
    press("/")
    page.keyboard.type("wheelset Monday")
    press("Enter")
    expect(page.locator(".hit")).to_have_count(1)
    press("j")
    press("Enter")
    expect(page.locator(".target")).to_be_focused()
    for key in ("j", "Tab", "Tab", "Tab", "Tab", "Enter"):
        press(key)
    expect(page.locator("details[open] pre")).to_contain_text('"order": 1042')
    for key in ("b", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        press(key)
    expect(page.locator("h1")).to_have_text("carrier-claim")
    press("2")
    expect(page.locator("tbody tr")).to_have_count(1)
    press("j")
    press("Enter")
    expect(page.get_by_role("link", name="Previous", exact=True)).to_be_visible()
    press("[")
    expect(page.locator(".view code").first).to_have_text(shown.branch("why-late").requests()[-1].id)
    press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_it_fits_a_phone_and_follows_the_systems_theme_until_told(new_visitor, shown):
    phone = new_visitor(viewport={"width": 360, "height": 700}, color_scheme="dark")
    phone.page.goto(f"{phone.url}#token={READER}")
    page = phone.settled()
    request = shown.branch("ticket-42").requests()[-1].id
    views = [f"{view}?branch=ticket-42" for view in ("transcript", "requests", "compare", "verification")]
    for address in ("", "search?q=parcel", f"request?id={request}", *views):
        assert phone.open(address).evaluate("document.documentElement.scrollWidth") <= 360, address

    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() < 50
    page.get_by_role("button", name="Light").click()
    assert brightness() > 200
