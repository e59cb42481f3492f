"""Keeps a table of each owner's replies up to date from the feed, exactly once, however it is stopped.

python docs/examples/replies_per_owner.py chats.db replies.db --follow
"""

import argparse
import sqlite3
import time
from contextlib import closing

import turnstore

TABLES = """
    PRAGMA secure_delete = ON;  -- What the store erases must not linger here.
    CREATE TABLE IF NOT EXISTS place (only_row INTEGER PRIMARY KEY, cursor TEXT);
    INSERT OR IGNORE INTO place VALUES (1, NULL);
    CREATE TABLE IF NOT EXISTS replies (key TEXT, branch TEXT, point INTEGER, owner TEXT, output_tokens INTEGER);
    CREATE INDEX IF NOT EXISTS replies_by_point ON replies (key, branch, point);
    CREATE VIEW IF NOT EXISTS replies_per_owner AS
        SELECT owner, count(*) AS replies, sum(output_tokens) AS output_tokens FROM replies GROUP BY owner;
"""


def connect(path):
    tables = sqlite3.connect(path, timeout=30)
    tables.executescript(TABLES)
    return tables


def apply(tables, entry):
    message = entry.message
    if entry.topic == "tombstone":
        tables.execute("DELETE FROM replies WHERE key = ?", [entry.key])
    elif entry.topic == "erasure":
        ranges = [(entry.key, entry.branch, first, last) for first, last in entry.destroyed]
        tables.executemany("DELETE FROM replies WHERE key = ? AND branch = ? AND point BETWEEN ? AND ?", ranges)
    elif entry.topic == "damage":
        raise SystemExit(f"{entry.damage} Mend or erase the conversation, then start again.")
    elif message.role == "assistant" and message.kind == "message" and not message.erased:
        row = entry.key, entry.branch, entry.point, entry.owner, message.usage.output if message.usage else 0
        tables.execute("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", row)


def take_a_page(store, tables):
    """The rows and the cursor change in one transaction, or neither does. Returns False once it has caught up."""
    [(cursor,)] = tables.execute("SELECT cursor FROM place")
    page = store.changes(after=cursor, topics=["message", "erasure", "tombstone"], content=True)
    if page.cursor != cursor:
        with tables:
            if not tables.execute("UPDATE place SET cursor = ? WHERE cursor IS ?", [page.cursor, cursor]).rowcount:
                return True  # Another copy of this program has moved the cursor meanwhile, so read from there.
            for entry in page:
                apply(tables, entry)
    return page.more


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="a SQLite file or a postgresql:// URL")
    parser.add_argument("tables", help="the SQLite file to keep up to date")
    parser.add_argument("--follow", action="store_true", help="wait for more, until it is stopped")
    options = parser.parse_args(arguments)
    with turnstore.open(options.store, create=False) as store, closing(connect(options.tables)) as tables:
        while (behind := take_a_page(store, tables)) or options.follow:
            time.sleep(0 if behind else 0.2)
        for owner, replies, tokens in tables.execute("SELECT * FROM replies_per_owner ORDER BY owner"):
            print(f"{owner!r}: {replies} replies, {tokens} output tokens")


if __name__ == "__main__":
    main()
