"""A small store with every topic of event in it, and ways to look at a store's rows from outside."""

import zlib
from contextlib import suppress

from turnstore import Document, Erased
from turnstore.log.sqlite.database import SQLiteDatabase

from .agents import calling, exchange, profile, talk
from .provider import Say


def build(store):
    chat = store.conversation("ticket", profile(), owner="ana", metadata={"title": "Café ☕"})
    talk(chat, "Where is my order?", key="first", actor="web")
    with chat.turn("Look them all up.") as turn:
        for call in exchange(turn, calling(12, thinking="Twelve orders."))[1].tool_calls:
            turn.tool_result(call.id, "shipped")
        turn.suspend()
    with chat.resume() as turn:
        turn.request()
        turn.fail("overloaded")
        exchange(turn, Say("All shipped."), max_tokens=77)
    for wire in ("openai-chat", "gemini"):
        talk(chat, f"And on {wire}?", profile=profile(wire, "billing"))
    side = chat.fork(id="side", boundary="For reference only.", metadata={"title": "Aside"})
    talk(side, "Why so late?")
    talk(side.fork(id="deep", profile=profile("bedrock-converse", "audit")), "Sum it up.")
    [aside] = chat.append("Never mind.", key="aside", state={"step": 3})
    chat.exclude(aside.point)
    chat.rewind(aside.point - 2)
    chat.compact("They asked about orders.")
    talk(chat, "Thanks.")

    card = store.conversation("card", profile("openai-responses", system="Be careful. " * 200))
    talk(card, "Hello.")
    talk(card, "My card is 4111.")
    card.fork(id="draft").delete()
    card.redact(card.messages()[2].point, reason="card number")
    talk(card, "Forget that.")
    talk(store.conversation("gone", profile(), owner="bo"), "Forget me.")
    store.erase("gone", reason="request 17")


def add_what_format_2_brought(store):
    chat = store.conversation("gone", profile(), owner="bo")  # This is the id's second life.
    chat.enqueue("Typed meanwhile.")
    with chat.turn("Read this.", Document(bytes(range(256)) * 16, "application/pdf"), context="It is noon.") as turn:
        exchange(turn, Say("Read."))
    chat.update({"title": "Back again"})
    talk(chat.fork(id="title", helper=True), "Give it a title.")


def bodies(store):
    """Each request of `build`'s branches that replays, by id."""
    found = {}
    branches = [id for id in ("ticket", "side", "deep", "card", "gone", "title") if store.status(id) == "live"]
    for request in (request for id in branches for request in store.branch(id).requests()):
        with suppress(Erased):
            found[request.id] = store.replay(request.id).body
    return found


def everything(store):
    """Every value of every table, with compressed content inflated."""
    database, found = store._context.database, []
    if on_sqlite := isinstance(database, SQLiteDatabase):
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"  # not virtual ones
        tables = [row[0] for row in database.query(sql, {})]
    else:
        sql = """SELECT CAST(CAST(oid AS regclass) AS TEXT) FROM pg_class WHERE relkind = 'r'
            AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = CAST('{events}' AS regclass))"""
        tables = [row[0] for row in database.query(sql, {})]
    assert len(tables) >= 4
    for table in tables:
        whole = "*" if on_sqlite else "CAST(t AS TEXT)"
        for row in database.query(f"SELECT {whole} FROM {table} t", {}):
            found += [value if isinstance(value, bytes) else str(value).encode() for value in row]
    for (state,) in database.query("SELECT state FROM {events}", {}):
        content = state[32:].partition(b"\n")[2]
        found.append(zlib.decompress(content[17:]) if content[:1] == b"z" else state)
    return b"\n".join(sorted(found))  # Citus gives rows in no fixed order.
