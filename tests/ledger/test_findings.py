"""Each pattern, planted under its own release. The benchmark's section `findings` does this at full size."""

import pytest

import turnstore
from support import planted
from support.agents import profile
from support.planted import HABITS, World, hold, plant, program, support
from support.provider import Say
from support.recorded import MARKER, Program, user
from turnstore_projections.ledger.patterns import PATTERNS

# A changing head is known only from the third conversation on, so "id" needs enough for one to be within 5%.
CONVERSATIONS = {"id": 24, "clean": 12}


@pytest.mark.parametrize("name", HABITS)
def test_a_planted_pattern_is_named_and_its_waste_is_the_rise_in_cost(new_database, name):
    database = new_database("sqlite")
    [release] = plant(database.open, CONVERSATIONS.get(name, 3), releases=[name])
    ledger = database.open().ledger(by="release")
    assert [(f.pattern, f.labels) for f in ledger.findings] == [(release.pattern, {"release": name})] * (
        name != "clean"
    )
    if name == "clean":
        assert (ledger.totals.wasted, ledger.totals.accidental_breaks) == (0, 0) and ledger.totals.forgone > 0
        return
    assert ledger.totals.cost == pytest.approx(release.bill)
    assert ledger.findings[0].wasted == pytest.approx(release.rise, rel=0.05)
    assert release.since <= ledger.findings[0].began <= ledger.findings[0].last < release.until


def test_every_pattern_has_a_test():
    assert {pattern for pattern, _ in HABITS.values()} == {None, *PATTERNS} - {"history_replaced", "unexplained"}


def test_findings_are_ranked_by_waste_and_show_the_words_and_the_release_that_began_each(database):
    releases = list(plant(database.open, 2, releases=["clean", "keys", "time", "id"]))
    store = database.open()
    ledger = store.ledger(by="release")
    time, keys = ledger.findings
    assert (time.pattern, time.labels, keys.pattern) == ("volatile_system", {"release": "time"}, "keys_reordered")
    assert time.wasted > keys.wasted > 0 and time.began > releases[2].since
    assert time.earlier != time.later and "It is " in time.later and "context" in time.remedy
    assert (store.replay(time.example).branch, store.replay(time.compared_with).branch) == ("time 0", "time 0")
    wasted = {name: totals.wasted for name, totals in ledger.groups}
    assert (wasted["clean"], wasted["keys"], wasted["time"]) == (0, keys.wasted, time.wasted)
    causes = dict(store.ledger(by="cause").groups)
    assert (causes["system"].wasted, causes["message"].wasted, causes["compaction"].wasted) == (
        time.wasted,
        keys.wasted,
        0,
    )


@pytest.mark.parametrize("pausing", [1, 0.1])
def test_an_expiry_says_what_the_longer_life_would_have_saved_after_paying_for_itself(memory, pausing):
    """Where few conversations pause, the dearer writes of all the others outweigh the gain."""

    def habit(lasting):
        return lambda world, _: program(None, world, world.random.random() < pausing or world.id == "r 0", 10, lasting)

    count = 3 if pausing == 1 else 12
    bill = hold(World(), memory, "r", habit(False), count, True)
    lasting = hold(World(), memory.tenant("twin"), "r", habit(True), count, True)
    [finding] = memory.ledger().findings
    assert finding.longer_life == pytest.approx(bill - lasting, rel=0.05)
    assert finding.longer_life < finding.wasted


def test_a_pause_that_no_life_could_bridge_is_counted_but_is_no_finding(memory, talk, provider, clock):
    talk(chat := memory.conversation("chat", support()))
    clock(90)
    provider.cache.clear()
    talk(chat)
    ledger = memory.ledger(by="cause")
    assert (ledger.findings, ledger.totals.wasted) == ([], 0)
    assert dict(ledger.groups)["expired"].lapsed == ledger.totals.lapsed > 0


def opened(store, talk, *prompts):
    for prompt in prompts:
        talk(store.conversation(profile=profile(system=f"{prompt} {planted.RULES}")))


def test_an_id_in_the_prompt_is_found_though_no_conversation_has_a_break(store, talk):
    opened(store, talk, *(f"The customer is c-{number}." for number in (17, 52, 90, 31)))
    ledger = store.ledger()
    [finding] = ledger.findings
    assert (finding.pattern, finding.requests, ledger.totals.accidental_breaks) == ("volatile_system", 2, 0)
    assert ("c-52" in finding.earlier, "c-90" in finding.later) == (True, True)
    assert ledger.totals.statuses == {"first write": 2, "avoidable miss": 2}
    store.erase(store.replay(finding.compared_with).branch)
    assert [(each.requests, "c-52" in each.earlier) for each in store.ledger().findings] == [(1, False)]


def test_a_new_releases_prompt_and_other_agents_prompts_are_no_waste(memory, talk):
    opened(memory, talk, "Refund up to 50.", "Refund up to 50.", "Refund up to 80.", "Refund up to 80.")
    opened(memory, talk, "You sell shoes.", "You sell hats.", "You sell coats.")
    assert memory.ledger().findings == []


@pytest.mark.parametrize(("minutes", "found"), [(4, ["unexplained"]), (6, [])])
def test_a_prompt_that_another_conversation_kept_warm_should_be_read(memory, talk, provider, clock, minutes, found):
    clock(58 - planted.moment(World().now).minute)  # The two fall into different hours.
    opened(memory, talk, "Hello.")
    assert memory.ledger().findings == []
    clock(minutes)
    provider.cache.clear()
    opened(memory, talk, "Hello.")
    assert [finding.pattern for finding in memory.ledger().findings] == found


def test_a_time_after_the_marker_costs_other_conversations_nothing(memory):
    sender = Program(memory)
    for minute in range(4):
        system = [{"type": "text", "text": planted.RULES, **MARKER}, {"type": "text", "text": f"It is 10:0{minute}."}]
        with turnstore.recording_to(f"chat {minute}"):
            sender.ask([user("Hello.")], Say("Hi."), system=system, **MARKER)
    assert memory.ledger().findings == []


def test_a_summary_in_every_turn_is_a_habit_and_two_are_not(memory, talk):
    chat = memory.conversation("chat", support())
    for turn, expected in enumerate([[], [], [], ["history_replaced"]]):
        talk(chat, f"Question {turn}.")
        assert [finding.pattern for finding in memory.ledger().findings] == expected
        chat.compact(f"So far there were {turn} questions.")
    assert [(found.deliberate, found.repeated) for found in chat.ledger().breaks] == [(False, True)] * 3


@pytest.mark.parametrize("release", ["keys", "results", "window", "excluded", "prompt marked", "time"])
@pytest.mark.parametrize("index", [0, 2, -1])
def test_a_later_redaction_changes_no_earlier_cause_status_label_or_total(new_database, release, index):
    database = new_database("sqlite")
    list(plant(database.open, 1, releases=[release]))
    store = database.open()
    chat = store.branch(f"{release} 0")

    def story():
        breaks = [entry.broke and (entry.broke.cause, entry.broke.deliberate) for entry in chat.ledger()]
        whole = store.ledger(by="release")
        totals = [(name, each.usage, each.cost, each.hit_rate, each.unreported) for name, each in whole.groups]
        return breaks, [(entry.status, entry.pattern) for entry in chat.ledger()], totals

    before, doomed = story(), chat.transcript()[index]
    chat.redact(doomed.point)
    assert story() == before
    chat.redact(chat.transcript()[1].point)
    assert story() == before
    assert not doomed.text or doomed.text[:30] not in repr((chat.ledger().entries, store.ledger().findings))
    assert store.verify().ok
