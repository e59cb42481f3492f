"""What a chat product asks for.

Each fork is an edit of a question, and the forks are spread evenly over the chat. The arrows are compared with reading
the first message of each fork, which is the other way to find them.
"""

import io
from itertools import count, cycle, islice

from ..harness import PROFILE, duration, timed


def run(bench):
    shapes = [(20, 2), (200, 20)] if bench.quick else [(20, 2), (2000, 2), (2000, 200)]
    for kind in bench.kinds:
        with bench.place(kind).open() as store:
            for messages, forks in shapes:
                measure(bench, kind, store, messages, forks)


def measure(bench, kind, store, messages, forks):
    chat, titles = store.conversation(None, PROFILE), count()
    said = (m for inputs, reply in bench.steps() for m in (*inputs, reply) if isinstance(m.get("content"), str))
    texts = cycle(message["content"] for message in islice(said, 100) if message["content"].strip())
    for question in chat.append(*islice(texts, messages))[:: messages // forks]:
        chat.fork(before=question.point).append("An edit.")

    def read_every_fork():
        for node in chat.tree().children:
            store.branch(node.id).transcript(limit=1, cursor=node.forked_at)

    def export():
        return store.export(io.BytesIO(), ids=[chat.id], format="messages")

    bench.row(
        database=kind,
        messages=f"{messages:,}",
        forks=forks,
        all_siblings=duration(timed(chat.all_siblings)),
        reading_every_fork=duration(timed(read_every_fork, 5)),
        update=duration(timed(lambda: chat.update({"title": f"Title {next(titles)}"}))),
        export_a_message=duration(timed(export, 1) / export().events),
    )
