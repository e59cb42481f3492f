"""Every Python example in the README and the docs runs, against the test provider, and every link leads somewhere."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest

import turnstore
from support.provider import Say, Server, environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SECTION = re.compile(r"^## (.+)", re.MULTILINE)
GUIDE = ROOT / "docs" / "guide.md"


def named(path):
    return str(path.relative_to(ROOT))


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server() as server:
        for name, value in environment(server.url).items():
            monkeypatch.setenv(name, value)
        yield server.provider
    assert not server.provider.refusals


def run_examples(page, sections=None):
    """Runs a page's examples in order, or only those under these headings, and returns the names that they set."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        if sections and SECTION.findall(text, 0, example.start())[-1] not in sections:
            continue
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]  # so that line numbers are the page's
        if running := eval(compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace):
            asyncio.run(running)
    return namespace


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=named)
def test_the_examples_on_a_page_run_in_order(page, provider):
    run_examples(page)


@pytest.mark.parametrize("task", SECTION.findall(GUIDE.read_text("utf-8"))[1:])
def test_each_task_of_the_guide_needs_only_the_setup(task, provider):
    run_examples(GUIDE, ["The setup", task])
    assert provider.received


def test_the_guides_agent_refunds_only_after_approval(provider, capsys):
    order = {"order": "7"}
    provider.script(Say(calls=[("lookup", order)]), Say("Lost."), Say(calls=[("refund", order)]), Say("Done."))
    chat = run_examples(GUIDE, ["The setup", "An agent loop"])["chat"]
    assert re.search(r"Waiting for approval: .*refund", capsys.readouterr().out)
    assert [message.role for message in chat.transcript()] == ["user", "assistant", "tool", "assistant"] * 2
    assert chat.status == "idle" and b"Refunded." in chat.requests()[-1].body


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=named)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", EXAMPLE.sub("", page.read_text("utf-8")))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [named(page) for page in PAGES[1:] if f"({named(page)})" not in readme] == []


def test_the_api_page_names_all_that_is_public():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    classes = (turnstore.Store, turnstore.Branch, turnstore.Turn, turnstore.Message, turnstore.Request)
    names = [*turnstore.__all__, *(name for cls in classes for name, _ in inspect.getmembers(cls) if name[0] != "_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
