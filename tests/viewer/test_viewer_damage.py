"""Damage and deletions: each is noticed, and each link to one leads to a page that explains."""

import re

from playwright.sync_api import expect

from support.agents import profile, talk


def alter(database, words, others):
    """Changes a message's words in its row."""
    for conversation, stream, point, state in database.sql("SELECT conversation, stream, point, state FROM {events}"):
        if words in state:
            database.sql(
                "UPDATE {events} SET state = :state WHERE conversation = :key AND stream = :stream AND point = :point",
                state=state.replace(words, others),
                key=conversation,
                stream=stream,
                point=point,
            )


def test_a_row_edited_during_a_visit_shows_as_damage_whose_link_explains(database, visitor_of):
    store = database.open()
    chat = store.conversation("harmed", profile())
    talk(chat, "pay 100 dollars")
    point = chat.transcript()[0].point
    visitor = visitor_of(store)
    page = visitor.open("transcript?branch=harmed")
    expect(page.locator(".verdict:not([aria-busy])")).to_have_text("✓ Verified")
    alter(database, b"pay 100", b"pay 900")

    visitor.follow(page.get_by_role("link", name="Requests"))
    expect(page.locator(".verdict")).to_have_text(re.compile(r"\d+ problem"))
    visitor.follow(page.get_by_role("link", name="Verification", exact=True))
    expect(page.locator(".banner")).to_contain_text("The conversation is damaged")
    expect(page.locator("tbody")).to_contain_text(store.verify().problems[0].what)

    visitor.follow(page.locator("tbody a").first)
    expect(page.get_by_role("alert")).to_contain_text(f"cannot be read around point {point}")
    assert "pay 900" not in page.content()
    alter(database, b"pay 900", b"pay 100")
    visitor.follow(page.get_by_role("link", name="See the verification report"))
    expect(page.locator(".banner")).to_contain_text("The conversation is intact")
    visitor.expect_failures(500)


def test_the_link_on_a_deletion_says_what_became_of_the_branch(visitor, shown):
    chat = shown.conversation("pruned", profile())
    talk(chat, "Kept")
    talk(fork := chat.fork(id="pruned-leaf"), "Dropped")
    fork.delete(reason="a customer asked")
    page = visitor.open("verification?branch=pruned")
    visitor.follow(page.get_by_role("link", name="pruned-leaf"))
    expect(page.locator(".banner")).to_contain_text(re.compile("This branch was deleted.*a customer asked"))
    visitor.follow(page.get_by_role("link", name="Open a surviving branch"))
    expect(page.locator(".user .prose")).to_have_text("Kept")

    shown.erase("pruned")
    expect(visitor.open("transcript?branch=pruned").get_by_role("alert")).to_contain_text("was erased")
    visitor.expect_failures(404, 410)


def test_one_damaged_branch_row_marks_its_conversation_and_leaves_the_rest_of_the_list(database, visitor_of):
    with database.open() as store:
        for id in ("whole", "harmed"):
            talk(store.conversation(id, profile()), f"About the {id} one")
    database.sql("UPDATE {branches} SET head = 'x' WHERE id = 'harmed'")
    visitor = visitor_of(database.open())
    page = visitor.open("")
    expect(page.locator("tbody tr")).to_contain_text(["About the whole one", "Damaged"])
    visitor.follow(page.get_by_role("link", name="harmed"))
    expect(page.get_by_role("alert")).to_contain_text("The record of branch 'harmed' is damaged")
    visitor.follow(page.get_by_role("link", name="See the verification report"))
    expect(page.locator(".banner")).to_contain_text("The conversation is damaged")
    visitor.expect_failures(500)
