"""What Citus asks of the tables and of a turn's statements. These tests need no Citus."""

from turnstore.log.migrations import PLACEMENTS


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
