"""Moving about: links, Back, keys and following, wide and narrow."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support import transcripts
from support.agents import calling, exchange, profile, talk
from support.provider import Say
from turnstore import Annotated
from turnstore.importers import import_file

PHONE = {"width": 390, "height": 760}


@pytest.fixture(scope="module")
def crowd(shown):
    """Many conversations, and one long one whose every reply links to its request."""
    for number in range(45):
        shown.conversation(f"crowd-{number}", profile(), owner="crowd").append(f"Quince number {number}")
    chat = shown.conversation("chatty", profile())
    for number in range(60):
        with chat.turn(f"Question {number}") as turn:
            turn.tool_result(exchange(turn, calling())[1].tool_calls[0].id, "line\n" * 5)
            exchange(turn, Say(f"Answer {number}."))
    return chat


def top_of(locator):
    return locator.bounding_box()["y"]


def is_uncovered(locator):
    """Whether the element's top edge is on screen with nothing in front of it."""
    return locator.evaluate(
        """element => {
            const { left, top } = element.getClientRects()[0];
            return element.contains(document.elementFromPoint(left + 10, top + 4));
        }"""
    )


@pytest.mark.parametrize(("address", "row"), [("?owner=crowd", "Quince number 9"), ("search?q=quince", "crowd-33")])
def test_back_returns_to_the_same_place_in_a_list_or_a_search(visitor, shown, crowd, address, row):
    page = visitor.open(address)
    link = page.locator("[data-step]", has_text=row)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    top = top_of(link)
    assert page.evaluate("scrollY") > 500
    visitor.follow(link)
    shown.conversation(f"newcomer-{len(row)}", profile(), owner="crowd").append("A quince that came meanwhile")
    visitor.go_back()
    assert top_of(link) == pytest.approx(top, abs=1)
    expect(link).to_be_focused()


def test_back_returns_to_the_same_place_in_a_transcript_with_its_earlier_pages_and_open_folds(visitor, crowd):
    page = visitor.open("transcript?branch=chatty")
    page.get_by_role("button", name="Show earlier").click()
    reply = page.locator(".message", has_text="Answer 40.")
    result = page.locator(".tool:has(+ .message:has-text('Answer 40.')) details")
    result.locator("summary").click()
    reply.evaluate("reply => reply.scrollIntoView({block: 'center'})")
    top = top_of(reply)
    visitor.follow(reply.get_by_role("link", name="What the model saw"))
    visitor.go_back()
    assert top_of(reply) == pytest.approx(top, abs=1)
    expect(result.locator("pre")).to_be_in_viewport()


def test_a_linked_message_clears_a_tall_heading_and_a_deep_hit_is_in_view_and_marked(visitor, shown):
    metadata = {"title": "Tall", **{f"key {number}": "a long value " * 9 for number in range(4)}}
    chat = shown.conversation("tall", profile(), owner="someone " * 9, metadata=metadata)
    filler = "".join(f"Line {number} of the log.\n" for number in range(900))
    messages = chat.append(*(f"Remark {number}" for number in range(40)), f"{filler}The Zeppelïn landed.\n{filler}")
    with chat.turn("Check.") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        turn.tool_result(call.id, {"rows": [{"note": "nothing"}] * 900 + [{"note": "an airship"}]})

    page = visitor.open(f"transcript?branch=tall&at={messages[20].point}")
    assert page.locator(".head").bounding_box()["height"] > 135
    assert is_uncovered(page.locator(".target", has_text="Remark 20"))
    for query, word in (("zeppelin", "Zeppelïn"), ("airship", "airship")):
        visitor.follow(visitor.open(f"search?q={query}").locator(".hit"))
        expect(page.locator(".target mark")).to_have_text([word])
        assert is_uncovered(page.locator(".target mark"))


def test_imported_forks_have_names_of_their_own_and_links_both_ways(visitor, shown, tmp_path):
    session = transcripts.Session(root := "7d9c1b52-3e4f-4a60-8b71-92c3d4e5f607")
    session.user("Plan the garden")
    for crop in ("beans", "leeks", "kale"):
        reply = session.reply(f"Before the {crop}.")
        session.user(f"What about {crop}?")
        session.reply(f"Sow the {crop}.")
        session.user("No, go on.", parent=reply)
    import_file(shown, session.save(tmp_path / "forks.jsonl"))
    shown.branch(root).fork(id="titler", helper=True)

    page = visitor.open(f"transcript?branch={root}")
    questions = [f"What about {crop}?" for crop in ("beans", "leeks", "kale")]
    expect(page.locator(".node > :first-child")).to_have_text(["Plan the garden", *questions, "titler"])
    expect(page.locator(".node", has_text="titler")).to_contain_text("helper")
    expect(page.locator(".forks", has_text="titler")).to_contain_text("helper")
    mark = page.locator(".message:has-text('Before the leeks.') + .forks")
    expect(mark.get_by_role("link")).to_have_text(["What about leeks?"])

    visitor.follow(mark.get_by_role("link"))
    expect(page.locator("h1")).to_have_text("What about leeks?")
    expect(page.locator(".divider + .message")).to_be_in_viewport()
    visitor.follow(page.locator(".divider").get_by_role("link", name="Plan the garden"))
    expect(page.locator(".forks.target")).to_have_text(re.compile("leeks"))
    assert is_uncovered(mark)


def test_typing_in_a_field_that_stays_in_view_does_not_move_the_page(visitor, crowd):
    page = visitor.open("transcript?branch=chatty")
    page.evaluate("scrollTo(0, 1500)")
    for label in ("Search messages", "Go to point"):
        box = page.get_by_label(label).bounding_box()
        page.mouse.click(box["x"] + 20, box["y"] + 10)
        page.keyboard.type("12345")
        expect(page.get_by_label(label)).to_have_value("12345")
        assert page.evaluate("scrollY") == 1500


def test_j_goes_on_from_what_is_in_view_after_scrolling(visitor, crowd):
    page = visitor.open(f"transcript?branch=chatty&at={crowd.transcript()[20].point}")
    expect(page.locator(".target")).to_be_focused()
    scrolled = page.evaluate("scrollBy(0, 1500), scrollY")
    page.keyboard.press("j")
    assert page.evaluate("scrollY") == scrolled
    expect(page.locator(".message:focus")).to_be_in_viewport()
    page.keyboard.press("j")
    assert is_uncovered(page.locator(".message:focus")) and page.evaluate("scrollY") == scrolled


def test_latest_keeps_following(visitor, shown):
    chat = shown.conversation("followed", profile())
    chat.append(*(f"Old {number}" for number in range(30)))
    page = visitor.open("transcript?branch=followed")
    page.get_by_role("button", name="Follow").click()
    page.evaluate("scrollTo(0, 0)")
    visitor.follow(page.get_by_role("button", name="Latest"))
    chat.append("Brand new")
    expect(page.get_by_text("Brand new")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Follow")).to_have_attribute("aria-pressed", "true")


def test_every_page_fits_390_pixels_with_a_long_id(visitor, shown):
    id = "x" * 200
    chat = shown.conversation(id, profile(name="n" * 100), owner="o" * 200, metadata={"k" * 100: "v" * 100})
    first = talk(chat, "Persimmon", Say(f"| a | b |\n|---|---|\n| {'w' * 90} | 2 |\n\n```\n{'c' * 200}\n```"))
    fork = chat.fork(id=f"{id}-fork", profile=profile(system="s" * 200))
    last = talk(fork, "More")
    chat.fork(id=f"{id}-gone").delete(reason="r" * 200)
    views = [(view, {"branch": fork.id}) for view in ("transcript", "requests", "compare", "verification")]
    with visitor.sized(PHONE):
        for view, params in [
            *views,
            ("", {"owner": "o" * 200}),
            ("overview", {"by": "owner"}),
            ("search", {"q": "persimmon", "conversation": id}),
            ("transcript", {"branch": id}),
            ("transcript", {"branch": f"{id}-gone"}),
            ("transcript", {"branch": f"{id}-absent"}),
            ("requests", {"branch": id, "forks": 1}),
            ("request", {"id": last.id}),
            ("compare", {"earlier": first.id, "later": last.id}),
        ]:
            page = visitor.open(f"{view}?{urlencode(params)}")
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], (view, list(params))
    visitor.expect_failures(404)


def test_the_list_finds_a_past_days_chat_an_owner_with_a_space_and_an_id_or_title(visitor, shown):
    noon = datetime(2026, 3, 3, 12).astimezone(UTC)
    for id, owner, days in (("went-on", "dora", (-2, 0, 3)), ("idle-then", "eve ", (-1, 1))):
        chat = shown.conversation(id, profile(), owner=owner, metadata={"title": f"Rhubarb for {owner}"})
        chat.append(*(Annotated("Hello", time=noon + timedelta(days=day)) for day in days))
    for fields, expected in [
        ({"Active from": "2026-03-03", "Active through": "2026-03-03"}, ["went-on"]),
        ({"Owner": "dora "}, ["went-on"]),
        ({"Owner": "eve "}, ["idle-then"]),
        ({"Id or title": "idle-th"}, ["idle-then"]),
        ({"Id or title": "rhubarb"}, ["went-on", "idle-then"]),
    ]:
        page = visitor.open("")
        for label, value in fields.items():
            page.get_by_label(label).fill(value)
        visitor.follow(page.get_by_role("button", name="Filter"))
        assert page.locator("a.title + span").all_inner_texts() == expected, fields
