"""The statements that find the few events which show a conversation's shape, without reading those between."""

from turnstore_projections.format.envelopes import ENVELOPE_AT, KIND_WITHIN, LONGEST_OPENING, SAID

from .branches import BranchRef
from .database import Database, Row

_HERE = "e.conversation = :conversation"
_STATE = "CAST(e.state AS {bytes})"
_FORKS = "FROM {branches} b WHERE b.conversation = :conversation AND b.stream <> 0"

_KIND = f"substr({_STATE}, {ENVELOPE_AT}, {KIND_WITHIN})"
_IS_SAID = f"e.topic = 'message' AND ({' OR '.join(f'{{position}}({_KIND}, :{name}) > 0' for name in SAID)})"


def _nearest_said(stream: str, side: str, order: str) -> str:
    """For the branch `b`: a stream, and the point of its first message on one side of a point."""
    return f"""SELECT b.{stream} AS stream, (SELECT e.point FROM {{events}} e
        WHERE {_HERE} AND e.stream = b.{stream} AND e.point {side} AND {_IS_SAID} ORDER BY e.point {order} LIMIT 1
    ) AS point FROM {{branches}} b WHERE b.conversation = :conversation"""


# Only its envelope says where a rewind leads. So a conversation that has one gives all its messages.
_LANDMARKS = f"""WITH
    rewinds AS (SELECT conversation, stream, point FROM {{events}} e WHERE {_HERE} AND topic = 'rewind'),
    wanted AS (
        {_nearest_said("parent", "<= b.forked_at", "DESC")}
        UNION {_nearest_said("parent", "> b.forked_at", "ASC")}
        UNION {_nearest_said("stream", "> b.forked_at", "ASC")}
        UNION {_nearest_said("stream", "<= b.head", "DESC")}
        UNION SELECT stream, point FROM rewinds
        UNION SELECT e.stream, e.point FROM (SELECT 1 FROM rewinds LIMIT 1) rewound CROSS JOIN {{events}} e
            WHERE {_HERE} AND {_IS_SAID})"""
_AT_WANTED = f"FROM {{events}} e WHERE {_HERE} AND e.stream = w.stream AND e.point = w.point"
_OPENING = f"""(SELECT substr({_STATE}, 1, {LONGEST_OPENING}) FROM {{events}} e
    WHERE {_HERE} AND e.stream = b.stream AND e.point = b.forked_at + 1)"""

_SHAPE = f"""{_LANDMARKS}
    SELECT b.stream, b.forked_at, b.status, {_OPENING}, b.id, b.parent, b.head
    FROM {{branches}} b WHERE b.conversation = :conversation
    UNION ALL
    SELECT w.stream, w.point, (SELECT e.topic {_AT_WANTED}),
        (SELECT substr({_STATE}, 1, {ENVELOPE_AT + KIND_WITHIN}) {_AT_WANTED}), NULL, NULL, NULL
    FROM wanted w WHERE w.point IS NOT NULL"""


def shape(database: Database, ref: BranchRef) -> tuple[list[Row], list[Row]]:
    """The conversation's branches and its landmarks, as one statement saw them.

    A branch is its stream, fork point, status, the start of its first row, id, parent and head. A landmark is its
    stream, point, topic and the start of its row.
    """
    rows = database.query(_SHAPE, {"conversation": ref.conversation, **SAID})
    return [row for row in rows if row[4] is not None], [row[:4] for row in rows if row[4] is None]


def openings(database: Database, ref: BranchRef) -> list[Row]:
    """The stream of each of the conversation's forks, and the start of its first row."""
    return database.query(f"SELECT b.stream, {_OPENING} {_FORKS}", {"conversation": ref.conversation})


def latest_update(database: Database, ref: BranchRef, through: int) -> int | None:
    """The point at which the branch's own metadata last changed."""
    sql = f"""SELECT e.point FROM {{events}} e WHERE {_HERE} AND e.topic = 'metadata' AND e.stream = :stream
        AND e.point <= :through ORDER BY e.point DESC LIMIT 1"""
    rows = database.query(sql, {**ref.key, "through": through})
    return rows[0][0] if rows else None
