"""What Citus asks of the tables and of a turn's statements. These tests need no Citus."""

import re

from support.agents import calling, exchange, profile, talk
from turnstore.log.migrations import PLACEMENTS

NAMINGS = re.compile(r":_?conversation\b|\{routed\}|\{in_shard\}")


def test_every_table_has_a_placement_that_is_part_of_each_of_its_unique_keys(memory):
    database = memory._context.database
    placements = {database.dialect.spell(f"{{{table}}}"): column for table, column in PLACEMENTS.items()}
    made = database.query("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'turnstore%'", {})
    assert {name for (name,) in made} == set(placements)

    unique_keys = """SELECT group_concat(c.name) FROM pragma_index_list(:table) i, pragma_index_info(i.name) c
        WHERE i."unique" GROUP BY i.name"""
    for table, column in placements.items():
        for (key,) in database.query(unique_keys, {"table": table}):
            assert column is None or column in key.split(","), table


def test_each_statement_of_a_turn_names_its_conversation_for_each_table(new_database, monkeypatch):
    from turnstore.log.postgres.connection import PostgresConnection

    database, statements, run = new_database("postgres"), set(), PostgresConnection.run
    chat = database.open().conversation("chat", profile())
    talk(chat, "Hello")
    cold = database.open().branch(chat.fork().id)

    def noting(connection, statement, *others):
        statements.add(statement)
        return run(connection, statement, *others)

    monkeypatch.setattr(PostgresConnection, "run", noting)
    for branch in (chat, cold):
        with branch.turn("Look it up", key="once") as turn:
            for call in exchange(turn, calling(2))[1].tool_calls:
                turn.tool_result(call.id, "Found")
            turn.renew()
            exchange(turn)

    assert any("RECURSIVE" in statement for statement in statements)
    for statement in statements:
        tables = [name for name in re.findall(r"\{(\w+)\}", statement) if name in PLACEMENTS]
        # A process reads a shared blob, and a conversation's key, only once.
        if tables not in (["blobs"], ["keys"]):
            assert all(PLACEMENTS[table] == "conversation" for table in tables), statement
            assert len(NAMINGS.findall(statement)) >= len(tables), statement
