"""Queries as a store grows.

Conversations have 100 messages and a fork. Each search is for a word that 20 messages hold, at either size. The first
list and the first search take in all that was written before them. Writing and indexing a million takes minutes.
"""

from itertools import count, islice

from ..harness import PROFILE, duration, seconds, size, timed

LENGTH, NEEDLES = 100, 20


def run(bench):
    sizes = (2000, 6000) if bench.quick else (10_000, 1_000_000)
    for kind in bench.kinds:
        places = [bench.place(kind) for _ in sizes]
        stores = [fill(bench, place, messages) for place, messages in zip(places, sizes, strict=True)]
        for name, query in QUERIES.items():
            rounds = [[timed(query(store), 9) for store in stores] for _ in range(5)]
            small, large = map(min, zip(*rounds, strict=True))
            verdict = "" if name in UNBOUNDED else f"2x at most, {'met' if large <= 2 * small else 'missed'}"
            times = {f"{n:,}_messages": duration(t) for n, t in zip(sizes, (small, large), strict=True)}
            bench.row(query=name, database=kind, **times, ratio=f"{large / small:.1f}x", target=verdict)
        for store in stores:
            store.close()


def fill(bench, place, messages):
    store, total = place.open(), messages // LENGTH
    said = (m for inputs, reply in bench.steps() for m in (*inputs, reply) if isinstance(m.get("content"), str))
    texts = (message["content"] for message in said if message["content"].strip())
    for number in range(total):
        chat = store.conversation(f"c{number}", PROFILE, owner=f"user{number % 2}")
        marks = "zq9needle zq9common" if number % (total // NEEDLES) == 0 else "zq9common"
        chat.append(marks, *islice(texts, LENGTH - 1))
        chat.fork()
    store.close()
    logged, store = place.size(), place.open()
    listing, indexing = seconds(lambda: store.conversations(limit=1)), seconds(lambda: store.search("zq9needle"))
    store.close()
    bench.row(
        database=place.kind,
        messages=f"{messages:,}",
        first_list=duration(listing),
        first_search=duration(indexing),
        log=size(logged),
        derived_tables=size(place.size() - logged),
    )
    return place.open()


def after_a_write(store):
    chat, numbers = store.branch("c1").fork(), count()

    def work():
        chat.append(word := f"{chat.id}x{next(numbers)}")
        assert len(store.search(word)) == 1

    return work


QUERIES = {
    "A page of the list": lambda store: lambda: store.conversations(limit=10),
    "A page of an owner's list": lambda store: lambda: store.conversations(owner="user1", agent="support", limit=10),
    "A selective search": lambda store: lambda: store.search("zq9needle"),
    "A search for a rare and a common word": lambda store: lambda: store.search("zq9needle zq9common"),
    "A search for a word in every conversation": lambda store: lambda: store.search("zq9common"),
    "An append, then a search for it": after_a_write,
    "A tree": lambda store: lambda: store.branch("c3").tree(),
    "A page of a transcript": lambda store: lambda: store.branch("c3").transcript(limit=50, reverse=True),
}
UNBOUNDED = {"A search for a word in every conversation", "An append, then a search for it"}
