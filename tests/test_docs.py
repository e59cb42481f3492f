"""Every Python example in the README and the docs runs, against the test provider, and every link leads somewhere."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest

import turnstore
from support.provider import Server, environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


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


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=named)
def test_the_examples_on_a_page_run_in_order(page, provider):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]  # so that line numbers are the page's
        if running := eval(compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace):
            asyncio.run(running)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [named(page) for page in PAGES[1:] if f"({named(page)})" not in readme] == []


def test_the_api_page_names_all_that_is_public():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    classes = (turnstore.Store, turnstore.Branch, turnstore.Turn, turnstore.Message, turnstore.Request)
    names = [*turnstore.__all__, *(name for cls in classes for name, _ in inspect.getmembers(cls) if name[0] != "_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
