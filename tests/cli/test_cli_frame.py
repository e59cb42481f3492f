"""What holds for every command."""

import json
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import typer

import turnstore
from support.cli import run
from turnstore.cli import app
from turnstore.cli.app import without_password
from turnstore.cli.terminal import safe

COMMANDS = typer.main.get_command(app).commands
HOSTILE = "x\x1b]0;title\x07\x1b[31m\x9b2J\u202e\u2066\r\x08[bold red]<b>[/]:smile:"


@pytest.mark.parametrize(
    "words",
    [
        "ls",
        "search x",
        "rebuild",
        "log x",
        "tree x",
        "requests x",
        "events x",
        "payload x",
        "replay x@3",
        "diff x y",
        "fork x",
        "compact x summary",
        "verify",
        "seal",
        "export x",
        "erase x -y",
        "ledger x",
    ],
)
def test_only_importing_creates_a_database(words):
    result = run(*words.split())
    assert (result.status, result.out) == (2, "")
    assert "no database at 'turnstore.db'" in result.err
    assert list(Path().iterdir()) == []


def test_the_database_is_named_after_the_command_or_before_it_or_by_the_environment(profile, monkeypatch):
    for name in ("turnstore", "env", "before", "after"):
        with turnstore.open(f"{name}.db") as store:
            store.conversation(name, profile)
            store.tenant("acme").conversation(f"acme's {name}", profile)

    def listed(*words):
        return [each["id"] for each in run(*words, "--json").json]

    assert listed("ls") == ["turnstore"]
    monkeypatch.setenv("TURNSTORE_DB", "env.db")
    assert listed("ls") == ["env"]
    assert listed("--db", "before.db", "ls") == ["before"]
    assert listed("--db", "before.db", "--tenant", "acme", "ls", "--db", "after.db") == ["acme's after"]
    assert "--tenant is empty" in run("ls", "--tenant", "").err


def test_an_error_gives_its_cause_and_remedy(chat):
    result = run("log", "missing")
    assert (result.status, result.out) == (2, "")
    assert result.err.splitlines() == [
        "Error: There is no conversation or branch 'missing'.",
        "Check the id, the tenant and the owner.",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "nonsense",
        "log",
        "log chat --last 0",
        "payload chat --at x",
        "payload chat --at -1",
        f"payload chat --at {10**30}",
        "compact chat --file missing.txt",
        "ls --since yesterday",
        "ls --metadata plan",
        "ls --cursor x",
        "ls --db .",
        "import missing.json",
        "demo missing.json",
    ],
)
def test_a_mistake_is_two_lines_and_a_status_of_two(chat, words):
    result = run(*words.split())
    assert (result.status, result.out, len(result.err.splitlines())) == (2, "", 2)
    assert result.err.startswith("Error: ")


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://ann:hunter2@db/x",
        "postgres://ann:a@b/hunter2@db/x",
        "postgresql://db/x?password=hunter2&a=b",
        "host=db password='my hunter2'",
    ],
)
def test_no_error_shows_a_password(given):
    assert "hunter2" not in without_password(given)
    assert "***" in run("ls", given).err
    assert "hunter2" not in run("ls", given).err


def test_a_mistyped_url_shows_no_password():
    result = run("ls", "--db", "postgress://ann:hunter2@db/x")
    assert result.status == 2
    assert "hunter2" not in result.err


def test_nothing_that_can_act_on_a_terminal_survives_safe():
    every = "".join(map(chr, range(0x11000)))
    directions = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    for char in safe(every):
        assert unicodedata.category(char) not in ("Cc", "Cs", "Zl", "Zp")
        assert unicodedata.bidirectional(char) not in directions
    assert safe("é 漢 👩‍👧 \x1b") == "é 漢 👩‍👧 \\x1b"


@pytest.mark.parametrize(
    "words",
    [
        "ls",
        "log ID",
        "log ID --full",
        "tree ID",
        "events ID",
        "requests ID",
        "search title",
        "payload ID",
        "ls --json",
        "log ID --json",
        "events ID --json",
        "diff ID@5 ID@2",
        "replay ID@5",
        "fork ID --id ID",
    ],
)
def test_stored_text_stays_text_on_a_terminal(words, talk):
    id = "[red]\u202eid"
    profile = turnstore.Profile(name=id, wire="openai-chat", model="gpt-5.2")
    with turnstore.open() as store:
        talk(store.conversation(id, profile, owner=id, metadata={"title": HOSTILE}), HOSTILE, HOSTILE)
    result = run(*(word.replace("ID", id) for word in words.split()), terminal=True)
    shown = re.sub(r"\x1b\[(0|1|2|3[1-6])m", "", result.out + result.err)  # its own colours
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2066]", shown)
    assert "x\x1b" not in result.out
    assert re.search(r"\\u202e|\\u001b", shown), "it is spelt out, not dropped"
    assert re.search(r"\[(bold )?red]", shown) or words.startswith("diff"), "markup stays as it was written"


def test_escaped_json_is_the_same_value(profile):
    with turnstore.open() as store:
        store.conversation("chat", profile).append(HOSTILE)
    assert run("log", "chat", "--json").json[0]["text"] == HOSTILE
    assert run("payload", "chat", terminal=True).json == json.loads(run("payload", "chat").bytes)


def test_colour_is_for_terminals_that_want_it(chat, monkeypatch):
    assert "\x1b[" in run("log", "chat", terminal=True).out
    assert "\x1b[" not in run("log", "chat").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in run("log", "chat", terminal=True).out


def test_only_a_yes_on_a_terminal_confirms(chat):
    assert "--yes" in run("delete", "chat", stdin=b"y\n").err
    for answer in (b"", b"\n", b"no\n"):
        assert run("delete", "chat", stdin=answer, terminal=True).status == 1
    assert run("log", "chat").status == 0
    assert run("delete", "chat", stdin=b" Yes\r\n", terminal=True).status == 0
    assert run("log", "chat").status == 2


@pytest.mark.parametrize("words", ["log chat --full", "payload chat"])
def test_a_reader_that_leaves_early_gets_no_complaint(chat, words):
    chat.append("a long line\n" * 50_000)
    command = [sys.executable, "-m", "turnstore", *words.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_loads_neither_the_library_nor_rich():
    shown = subprocess.run([sys.executable, "-X", "importtime", "-m", "turnstore", "--help"], capture_output=True)
    loaded = {line.split("|")[-1].strip() for line in shown.stderr.decode().splitlines()}
    assert all(name.encode() in shown.stdout for name in COMMANDS)
    assert "typer" in loaded
    assert not loaded & {"rich", "pydantic_core", "orjson", "sqlite3", "eventsourcing", "turnstore.store", "fastapi"}


def test_the_manual_has_every_command_and_option_and_no_others():
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    sections = dict(re.findall(r"^### (\S+)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL))
    assert sections.keys() == COMMANDS.keys()
    for name, command in COMMANDS.items():
        options = {word for param in command.params for word in param.opts if word.startswith("--")}
        synopsis = re.search(r"```text\n(.*?)```", sections[name], re.DOTALL)[1]
        assert set(re.findall(r"--[\w-]+", synopsis)) == options - {"--db", "--tenant", "--schema"}, name
