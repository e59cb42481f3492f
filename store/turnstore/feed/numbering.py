"""Gives positions to the events that have none yet.

A write marks its branch as stale. The catalogue's catch-up clears that mark, and makes the conversation due if the
tenant has a feed. Numbering then reads the heads of what is due. It commits durably before any reader can see a
position, so no crash can give one position to two events.
"""

from collections.abc import Iterator

from ..catalogue.catching_up import catch_up
from ..catalogue.listing import LISTING
from ..engine.context import Context
from ..log import feed
from ..log.database import Database
from ..log.feed import FeedRow

CONVERSATIONS = 500  # They are numbered in one transaction.
_MADE_DUE_AT_ONCE = 10_000


def begin(database: Database, tenant: str) -> FeedRow:
    """The tenant's feed. The first call makes all that is already stored due, and may safely be cut short or raced."""
    while not ((found := feed.find(database.query, tenant)) and found.begun):
        if found is None:
            with database.transaction() as transaction:
                feed.lock(transaction, tenant)
                feed.create(transaction, tenant)
            continue
        known = feed.known_conversations(database, tenant)
        for start in range(0, len(known), _MADE_DUE_AT_ONCE):
            with database.transaction() as transaction:
                feed.lock(transaction, tenant)
                feed.make_due(transaction, tenant, known[start : start + _MADE_DUE_AT_ONCE])
        with database.transaction() as transaction:
            feed.mark_begun(transaction, tenant, found.id)
    return found


def number_in_steps(context: Context, tenant: str) -> Iterator[None]:
    """Pauses after each full batch, since its caller may have enough. At its end, all earlier writes have a position.

    What is already due goes first, so the first pages of a large store need not wait for the catalogue.
    """
    database = context.database
    while len(feed.due(database.query, tenant, CONVERSATIONS)) == CONVERSATIONS and _number_a_batch(database, tenant):
        yield
    catch_up(context.log, tenant, LISTING)
    while feed.due(database.query, tenant, 1) and _number_a_batch(database, tenant) == CONVERSATIONS:
        yield


def _number_a_batch(database: Database, tenant: str) -> int:
    """Returns how many conversations it took."""
    with database.transaction() as transaction:
        feed.lock(transaction, tenant)
        found = feed.find(transaction.execute, tenant, for_update=True)
        due = feed.due(transaction.execute, tenant, CONVERSATIONS)
        if not (found and found.begun and due):
            return 0
        feed.number(transaction, tenant, found.position, due)
        return len(due)


def reset(context: Context, tenant: str) -> None:
    """Drops the feed. Its next reader begins another, which refuses the cursors of this one."""
    context.keyring.check_unlocked()
    with context.database.transaction() as transaction:
        feed.lock(transaction, tenant)
        feed.drop(transaction, tenant)
