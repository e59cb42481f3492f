"""The eventsourcing library's own readers, followers and tracking work on `Store.notification_log`."""

from uuid import NAMESPACE_URL, uuid5

import pytest
from eventsourcing.application import AggregateNotFoundError, NotificationLog
from eventsourcing.dispatch import singledispatchmethod
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import IntegrityError
from eventsourcing.system import Follower, NotificationLogReader
from eventsourcing.utils import get_topic

from support.agents import profile, talk
from turnstore import Conflict, InvalidInput
from turnstore.notifications import ContentDestroyed, ConversationErased, EventAppended


class MessageCount(Aggregate):
    def __init__(self, key):
        self.key, self.messages = key, 0

    @staticmethod
    def create_id(key):
        return uuid5(NAMESPACE_URL, key)

    @event("Counted")
    def count(self):
        self.messages += 1


class Counter(Follower):
    @singledispatchmethod
    def policy(self, domain_event, processing_event):
        pass

    @policy.register
    def _(self, domain_event: EventAppended, processing_event):
        if domain_event.topic == "message":
            try:
                counted = self.repository.get(MessageCount.create_id(domain_event.key))
            except AggregateNotFoundError:
                counted = MessageCount(domain_event.key)
            counted.count()
            processing_event.collect_events(counted)


class Collector(Follower):
    def __init__(self, store):
        super().__init__()
        self.heard = []
        self.follow("chats", store.notification_log)

    def policy(self, domain_event, processing_event):
        self.heard.append(domain_event)


class ErasureCollector(Collector):
    topics = (get_topic(ContentDestroyed), get_topic(ConversationErased))


@pytest.fixture
def chat(store):
    talk(chat := store.conversation("chat", profile(), owner="ann"), "Hello.")
    return chat


def test_a_follower_tracks_its_place_across_restarts(store, chat, tmp_path):
    def started():
        follower = Counter({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(tmp_path / "own.db")})
        follower.follow("chats", store.notification_log)
        return follower

    for _ in range(3):
        talk(chat, "More.")
        (follower := started()).pull_and_process("chats")
        follower.close()
    follower, entries = started(), store.changes()
    assert follower.recorder.max_tracking_id("chats") == entries[-1].position == chat.head
    with pytest.raises(IntegrityError):
        follower.pull_and_process("chats", start=0)
    assert follower.repository.get(MessageCount.create_id(entries[0].key)).messages == 8
    follower.close()


def test_notifications_are_the_feeds_entries(store, chat):
    talk(chat.fork(id="side"), "Aside.")
    (follower := Collector(store)).pull_and_process("chats")
    assert [(e.position, e.key, e.conversation, e.branch, e.originator_version, e.topic) for e in follower.heard] == [
        (e.position, e.key, e.conversation, e.branch, e.point, e.topic) for e in store.changes()
    ]
    assert (
        len({(e.branch, e.originator_id) for e in follower.heard})
        == len({e.originator_id for e in follower.heard})
        == 2
    )
    assert [store.notification_log.entry(e.position) for e in follower.heard] == store.changes(content=True)


def test_a_follower_hears_only_its_topics(store, chat):
    for _ in range(3):
        talk(chat, "More.")
    chat.redact(chat.append("Secret.")[0].point)
    (follower := ErasureCollector(store)).pull_and_process("chats")
    assert [(type(e), e.destroyed) for e in follower.heard] == [(ContentDestroyed, [[chat.head - 1] * 2])]
    store.erase("chat")
    follower.pull_and_process("chats")
    assert [(type(e), e.key) for e in follower.heard[1:]] == [(ConversationErased, follower.heard[0].key)]
    assert store.notification_log.select(1, 10, topics=["another.application:Event"]) == []


def test_sections_and_selections_mean_what_the_library_says(store, chat):
    log, last = store.notification_log, chat.head
    assert isinstance(log, NotificationLog)
    assert [n.id for n in NotificationLogReader(log, section_size=3).read(start=2)] == list(range(2, last + 1))
    sections = [log[id] for id in ("0,3", f"{last},{last + 5}", "100,110", "5,2")]
    assert [(each.id, each.next_id) for each in sections] == [
        ("1,3", "4,6"),
        (f"{last},{last}", None),
        *[(None, None)] * 2,
    ]
    assert [n.id for n in log.select(None, 2)] == [1, 2]
    assert [n.id for n in log.select(2, 10, stop=4, inclusive_of_start=False)] == [3, 4]
    assert log.entry(last + 1) is None


def test_a_follower_that_is_ahead_of_the_feed_is_told_so(store, chat):
    with pytest.raises(Conflict, match="backup"):
        Collector(store).pull_and_process("chats", start=100)


@pytest.mark.parametrize("section", ["1", "a,b", "1,2,3", "-1,5", 3])
def test_a_malformed_section_is_refused(memory, section):
    with pytest.raises(InvalidInput):
        memory.notification_log[section]
