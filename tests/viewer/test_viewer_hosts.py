"""Where the service runs: behind a host app's sign-in, across a restart, and on PostgreSQL."""

from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from playwright.sync_api import expect

from support import browsing
from support.agents import profile, talk
from support.provider import Say
from turnstore.service import Access, Tokens


def test_after_a_restart_download_and_verify_again_ask_to_sign_in_and_then_show_the_same_page(shown, new_visitor):
    request = shown.branch("ticket-42").requests()[-1]
    tokens = [f"the-token-of-run-{run}" for run in range(3)]

    def run(number, port=0):
        return browsing.hosted(shown, Tokens({tokens[number]: Access()}), port=port)

    def sign_in_after(button, token):
        address = page.url
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("alert")).to_have_text("The service does not know that token.")
        page.get_by_label("Token").fill(token)
        visitor.follow(page.get_by_role("button", name="Sign in"))
        expect(page.get_by_role("button", name=button)).to_be_visible()
        assert page.url == address

    with run(0) as url:
        visitor = new_visitor(url)
        visitor.page.goto(f"{url}#token={tokens[0]}")
        visitor.settled()
        page = visitor.open(f"request?id={request.id}")
        expect(page.locator(".verdict:not([aria-busy])")).to_have_text("✓ Verified")
    with run(1, urlsplit(url).port):
        sign_in_after("Download exact bytes", tokens[1])
        with page.expect_download() as download:
            page.get_by_role("button", name="Download exact bytes").click()
        assert download.value.path().read_bytes() == request.body
        visitor.open("verification?branch=ticket-42")
    with run(2, urlsplit(url).port):
        sign_in_after("Verify again", tokens[2])
    visitor.expect_failures(401)


def test_a_host_apps_sign_in_sets_a_cookie_that_opens_the_viewer_until_it_is_revoked(shown, new_visitor):
    host, sessions = FastAPI(), {"ada": Access(read_only=True), "bo": Access("empty")}

    @host.get(f"{browsing.PREFIX}/login")
    def login(user: str):
        response = RedirectResponse(f"{browsing.PREFIX}/")
        response.set_cookie("session", user, httponly=True, samesite="strict")
        return response

    with browsing.hosted(shown, lambda request: sessions.get(request.cookies.get("session")), host=host) as url:
        visitor = new_visitor(url)
        page, login_url = visitor.page, url.replace("viewer/", "login")
        page.goto(url)
        expect(page.locator(".sign-in")).to_contain_text("a sign-in of its own")
        page.goto(f"{login_url}?user=bo")
        expect(page.locator(".state")).to_contain_text("No conversations yet")
        page.goto(f"{login_url}?user=ada")
        visitor.follow(page.get_by_role("link", name="Late wheelset"))
        visitor.follow(page.get_by_role("link", name="What the model saw").first)
        with page.expect_download():
            page.get_by_role("button", name="Download exact bytes").click()
        expect(page.get_by_role("button", name="Sign out")).to_be_hidden()
        expect(page.locator(".verdict:not([aria-busy])")).to_have_text("✓ Verified")

        del sessions["ada"]
        page.get_by_role("button", name="Download exact bytes").click()
        expect(page.locator(".sign-in")).to_be_visible()
        assert not any("authorization" in request.headers for request in visitor.requests)
        visitor.expect_failures(401)


def test_following_on_postgres_shows_what_another_connection_writes_and_undoes(new_database, visitor_of):
    database = new_database("postgres")
    chat = database.open().conversation("live", profile())
    page = visitor_of(database.open()).open("transcript?branch=live&follow=1")
    expect(page.locator(".tools")).to_contain_text("Live")
    talk(chat, "one", Say("two"))
    head = chat.head
    talk(chat, "three", Say("four"))
    expect(page.locator(".prose")).to_have_text(["one", "two", "three", "four"])
    chat.rewind(head)
    chat.exclude(chat.transcript()[0].point)
    expect(page.locator(".prose")).to_have_text(["one", "two"])
    expect(page.locator(".excluded .prose")).to_have_text(["one"])
