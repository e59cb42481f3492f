"""The feed.

A store of conversations of about 40 messages is read from the start, and then followed while a chat takes steps. A step
is timed in turn with one of a tenant whose feed has never been read.
"""

from statistics import median

from eventsourcing.system import NotificationLogReader

from ..harness import PROFILE, Driver, duration, seconds, timed

LENGTH = 40  # messages


def run(bench):
    for kind in bench.kinds:
        for conversations in (10,) if bench.quick else (10, 250):
            place = bench.place(kind)
            with place.open() as store:
                steps = bench.steps()
                for number in range(conversations):
                    Driver(store.conversation(f"c{number}", PROFILE, owner="user")).grow(steps, LENGTH)
                bench.row(database=kind, **catching_up(store), **following(bench, store))


def read_all(store, **options):
    count, cursor = 0, None
    while page := store.changes(after=cursor, limit=1000, **options):
        count, cursor = count + len(page), page.cursor
    return count


def catching_up(store):
    first, rest = seconds(store.changes), seconds(lambda: read_all(store))
    events, reader = read_all(store), NotificationLogReader(store.notification_log, section_size=1000)

    def rate(work):
        return f"{round(events / timed(work, 3), -3):,.0f}/s"

    return {
        "events": f"{events:,}",
        "first_read_of_all": duration(first + rest),
        "pointers": rate(lambda: read_all(store)),
        "with_content": rate(lambda: read_all(store, content=True)),
        "as_notifications": rate(lambda: list(reader.select(start=1))),
    }


def following(bench, store):
    cursor = store.changes(after="now").cursor
    followed, unfollowed = (Driver(each.conversation("live", PROFILE)) for each in (store, store.tenant("other")))
    looks, ratios = [], []

    def look():
        nonlocal cursor
        cursor = store.changes(after=cursor, content=True).cursor

    for number, step in enumerate(bench.steps(20 if bench.quick else 100)):
        order = (followed, unfollowed) if number % 2 else (unfollowed, followed)
        took = {driver: seconds(lambda driver=driver, step=step: driver.step(*step)) for driver in order}
        ratios.append(took[followed] / took[unfollowed])
        looks.append(seconds(look))
    return {
        "a_look_after_a_step": duration(median(looks)),
        "an_idle_look": duration(timed(look, 51)),
        "a_followed_step": f"{median(ratios):.2f}x",
    }
