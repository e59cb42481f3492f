import os
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

import turnstore
from support import browsing, showcase
from support.serving import READER

expect.set_options(timeout=15_000)


class Visitor:
    """A browser tab. It notes every request, and all that the console complains of."""

    def __init__(self, page, url):
        self.page, self.url, self.requests, self.complaints = page, url, [], []
        page.set_default_timeout(15_000)
        page.on("request", lambda request: self.requests.append(request))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("dialog", lambda dialog: (self.complaints.append("a script ran"), dialog.dismiss()))

    def open(self, address):
        """Goes to `#/address`, and waits until it is drawn."""
        self.page.evaluate(
            """address => new Promise(done => {
                addEventListener("hashchange", done, {once: true});
                if (location.hash === "#/" + address) dispatchEvent(new Event("hashchange"));
                else location.hash = "#/" + address;
            })""",
            address,
        )
        return self.settled()

    def follow(self, control):
        """Presses a link or button that opens a page, and waits until that is drawn."""
        return self._after(control.click)

    def go_back(self):
        return self._after(self.page.go_back)

    def _after(self, action):
        self.page.evaluate("""() => {
            window.moved = new Promise(done => addEventListener("hashchange", () => done(), {once: true}));
        }""")
        action()
        self.page.evaluate("moved")
        return self.settled()

    @contextmanager
    def sized(self, size):
        usual = self.page.viewport_size
        self.page.set_viewport_size(size)
        try:
            yield
        finally:
            self.page.set_viewport_size(usual)

    def settled(self):
        self.page.wait_for_function("() => document.querySelector('main:not([aria-busy]) > :not(noscript)')")
        return self.page

    def expect_failures(self, *statuses):
        """Chromium logs each refused request itself."""
        self.complaints[:] = [text for text in self.complaints if not any(str(status) in text for status in statuses)]

    def check(self):
        service = self.url.removesuffix("viewer/")
        assert [request.url for request in self.requests if not request.url.startswith(service)] == []
        assert [request.url for request in self.requests if READER in request.url.partition("#")[0]] == []
        assert {request.method for request in self.requests} <= {"GET"}
        assert self.complaints == []


# A module's scope, because Playwright holds the thread's event loop, which other modules' async tests need.
@pytest.fixture(scope="module")
def browser():
    if not browsing.chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium on PATH, or named by TURNSTORE_CHROMIUM.")
    with browsing.launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """The store behind the viewer, holding the showcase."""
    with turnstore.open(tmp_path_factory.mktemp("viewer") / "shown.db") as store:
        showcase.build(store)
        yield store


@pytest.fixture(scope="module")
def url(shown):
    with browsing.hosted(shown) as url:
        yield url


@pytest.fixture
def new_visitor(browser, url):
    """Makes visitors who have not signed in."""
    made = []

    def make(url=url, **options):
        made.append(Visitor(browser.new_page(**options), url))
        return made[-1]

    yield make
    for visitor in made:
        visitor.page.close()
    for visitor in made:
        visitor.check()


@pytest.fixture
def database(new_database):
    """SQLite with no key, even in a run that encrypts, so that a test can edit its rows or load an old store."""
    database = new_database("sqlite")
    database.options.pop("key", None)
    return database


@pytest.fixture
def visitor_of(new_visitor):
    """Serves a store of the test's own, and gives a visitor who has signed in to it."""
    with ExitStack() as servers:

        def visit(store):
            visitor = new_visitor(servers.enter_context(browsing.hosted(store)))
            servers.callback(visitor.page.goto, "about:blank")  # An open page would complain of the server's end.
            visitor.page.goto(f"{visitor.url}#token={READER}")
            visitor.settled()
            return visitor

        yield visit


@pytest.fixture(scope="module")
def signed_in(browser, url):
    visitor = Visitor(browser.new_page(), url)
    visitor.page.goto(f"{url}#token={READER}")
    visitor.settled()
    visitor.check()
    return visitor


@pytest.fixture
def visitor(signed_in):
    """Has a read-only token. Any console error or request beyond the service fails the test."""
    signed_in.open("nowhere")
    signed_in.requests.clear()
    signed_in.complaints.clear()
    yield signed_in
    signed_in.check()
