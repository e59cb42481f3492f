"""Importing files.

Times `turnstore import`, less its start-up. The time for each megabyte should not grow with the file.
"""

import json
from itertools import count

from support.cli import run as command
from support.transcripts import Session, chatgpt, codex_turn, rollout, text, thinking, use

from ..harness import duration, seconds, size


def words_in(bench):
    """The workload's texts, in a loop."""
    for inputs, reply in bench.steps():
        yield from (message["content"] for message in (*inputs, reply) if message.get("content"))


def claude_code(bench, edited=False):
    """One session: parallel calls with signed reasoning, subagents and, if `edited`, rewinds and compactions."""
    session, words, last = Session(cwd="/home/user/project"), words_in(bench), None
    for number in count():
        session.prefix, session.records = f"{number}-", []
        if edited and number % 100 == 50:
            session.user(next(words), parent=last)
        session.user(next(words), parent=last)
        calls = [f"toolu_{number:020}_{index}" for index in range(2)]
        for block in (thinking(), text(next(words)), *map(use, calls)):
            session.reply(block, id=f"calls-{number}")
        for call in calls:
            session.result(call, next(words) * 8)
        last = session.reply(next(words), id=f"answer-{number}")
        if edited and number % 100 == 99:
            last = session.compact(next(words))
        if number % 200 == 199:
            session.user(next(words), parent=None, isSidechain=True)
        yield from session.records


def claude_code_edited(bench):
    return claude_code(bench, edited=True)


def codex(bench):
    yield from rollout()
    words = words_in(bench)
    while True:
        yield from rollout(*codex_turn(next(words), next(words) * 4))[2:]


def chatgpt_export(bench):
    words = words_in(bench)
    for number in count():
        chain = [(f"n{n}", f"n{n - 1}" if n else "root", ("user", "assistant")[n % 2], next(words)) for n in range(30)]
        yield chatgpt(f"chat-{number}", [*chain, ("again", "n10", "assistant", next(words))], "n29")


def message_lists(bench):
    while True:
        yield from ({"messages": conversation} for conversation in bench.conversations)


def fill(path, records, megabytes):
    with path.open("w", encoding="utf-8") as file:
        written = 0
        while written < megabytes * 1e6:
            written += file.write(json.dumps(next(records)) + "\n")


def run(bench):
    middle, large = (0.3, 1) if bench.quick else (20, 200)
    files = [("Claude Code", claude_code, megabytes) for megabytes in (middle, large)]
    files += [("Claude Code, rewound and compacted", claude_code_edited, megabytes) for megabytes in (middle, large)]
    files += [("Codex", codex, middle), ("ChatGPT", chatgpt_export, middle), ("Message lists", message_lists, middle)]
    path = bench.folder / "transcript.jsonl"
    for name, records, megabytes in files:
        fill(path, records(bench), megabytes)
        for kind in bench.kinds:
            measure(bench, name, path, kind)


def measure(bench, name, path, kind):
    place, reports, bytes = bench.place(kind), [], path.stat().st_size

    naming = ["--db", place.url, *(["--schema", place.schema] if place.schema else [])]

    def load():
        reports.extend(command("import", path, "--json", *naming).json)

    first, again = seconds(load), seconds(load)
    added, added_again = (sum(each["added"] for each in report["conversations"]) for report in reports)
    assert added and not added_again
    bench.row(
        format=name,
        size=size(bytes),
        messages=f"{added:,}",
        database=kind,
        first_import=duration(first),
        a_megabyte=duration(first / bytes * 1e6),
        again=duration(again),
    )
