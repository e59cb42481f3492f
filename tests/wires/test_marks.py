import json

import pytest

from support.wires import joined, with_inserts
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.providers import provider_for

ANTHROPIC, CHAT, RESPONSES, BEDROCK, _ = map(wire_named, WIRES)
CLAUDE, NOVA = "us.anthropic.claude-sonnet-5", "us.amazon.nova-pro-v1:0"
BRIEF, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
POINT, BREAKPOINT = {"cachePoint": {"type": "default"}}, {"prompt_cache_breakpoint": {"mode": "explicit"}}
TRICKY = 'é "}]} \\'


def marked(wire, earlier, fresh, model="m", room=4, **options):
    """The items with the markers inserted, and the options that change."""
    before, after = joined(earlier), b"," * bool(earlier and fresh) + joined(fresh)
    marks = wire.marks(provider_for(wire.name, model), options, before, after, room)
    assert list(marks.inserts) == sorted(marks.inserts)
    return with_inserts(before + after, marks.inserts), marks.options


def text(**more):
    return {"type": "text", "text": TRICKY, **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def test_anthropic_leaves_the_messages_alone_within_the_lookback():
    fresh = [user(text(citations=[{"a": {"b": 1}}] * 20))] * 5
    assert marked(ANTHROPIC, [user(text())], fresh, cache_control=BRIEF) == ([user(text()), *fresh], None)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (TRICKY, [text(cache_control=HOUR)]),
        ([text(), text()], [text(), text(cache_control=HOUR)]),
        ([text(), {"type": "redacted_thinking"}], [text(cache_control=HOUR), {"type": "redacted_thinking"}]),
        ([text(cache_control=HOUR)], [text(cache_control=HOUR)]),
    ],
)
def test_anthropic_marks_an_earlier_end_beyond_the_lookback(content, expected):
    rest, fresh = {"role": "user", "x": [10**30, 1e-7]}, [user(*[text()] * 20)]
    items, _ = marked(ANTHROPIC, [{"content": content, **rest}], fresh, cache_control=HOUR)
    assert items == [{"content": expected, **rest}, *fresh]


def test_anthropic_keeps_within_its_room():
    earlier, fresh = [user(text())], [user(*[text()] * 20)]
    assert marked(ANTHROPIC, earlier, fresh, room=1, cache_control=BRIEF) == (earlier + fresh, None)
    assert marked(ANTHROPIC, earlier, fresh, room=0, cache_control=BRIEF) == (earlier + fresh, {"cache_control": None})


def test_anthropics_markers_give_way_to_the_users_own():
    assert marked(ANTHROPIC, [], [user(text(cache_control=HOUR))], cache_control=BRIEF)[1] == {"cache_control": None}
    hour_later = [user(text(cache_control=HOUR), *[text()] * 20)]
    assert marked(ANTHROPIC, [user(text())], hour_later, cache_control=BRIEF)[0][0] == user(text(cache_control=HOUR))


def test_a_key_in_a_tools_input_is_not_a_marker():
    items = [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"cache_control": HOUR}}],
        }
    ]
    assert ANTHROPIC.inspect(items).markers == 0
    assert ANTHROPIC.tidy(items, reasoning=True, markers=False) == items


def test_markers_inside_a_result_are_counted_and_removed():
    result = {"type": "tool_result", "tool_use_id": "a"}
    items = [user({**result, "content": [text(cache_control=BRIEF)], "cache_control": BRIEF})]
    assert ANTHROPIC.inspect(items).markers == 2
    assert ANTHROPIC.tidy(items, reasoning=True, markers=False) == [user({**result, "content": [text()]})]


@pytest.mark.parametrize(("wire", "kind"), [(CHAT, "text"), (RESPONSES, "input_text")])
def test_openai_marks_only_a_far_end_and_only_on_models_that_take_it(wire, kind):
    earlier = [{"role": "user", "content": TRICKY}]
    turn = [{"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}]
    assert marked(wire, earlier, turn * 20, "gpt-5.6")[0][0] == user({"type": kind, "text": TRICKY, **BREAKPOINT})
    assert marked(wire, earlier, turn * 19, "gpt-5.6")[0][:1] == earlier
    for model in ("gpt-5.5", "gpt-4o", "gpt-35-turbo", "openai/gpt-oss-120b"):
        assert marked(wire, earlier, turn * 20, model)[0][:1] == earlier


def test_openai_counts_a_run_of_results_as_one_end():
    earlier, fresh = [{"role": "user", "content": "a"}], [{"role": "tool", "tool_call_id": "a", "content": "b"}] * 30
    assert marked(CHAT, earlier, fresh, "gpt-6")[0] == earlier + fresh


def test_bedrock_marks_the_end_and_a_far_earlier_end():
    word = {"text": TRICKY}
    backwards = {"content": [word], "role": "user"}
    assert marked(BEDROCK, [user(word)], [backwards], CLAUDE)[0] == [user(word), user(word, POINT)]
    wide = [user(*[word] * 20)]
    assert marked(BEDROCK, [backwards], wide, CLAUDE)[0] == [user(word, POINT), user(*[word] * 20, POINT)]
    assert marked(BEDROCK, [backwards], wide, CLAUDE, room=1)[0] == [user(word), user(*[word] * 20, POINT)]
    assert marked(BEDROCK, [backwards], wide, CLAUDE, room=0)[0] == [backwards, *wide]
    assert marked(BEDROCK, [backwards], wide, "mistral.mistral-large")[0] == [backwards, *wide]


def test_bedrock_puts_a_point_only_where_the_family_takes_it():
    word, sheet, pdf = {"text": "a"}, {"document": {"format": "csv"}}, {"document": {"format": "pdf"}}
    assert marked(BEDROCK, [], [user(word, pdf)], CLAUDE)[0] == [user(word, pdf, POINT)]
    assert marked(BEDROCK, [user(word)], [user(word, sheet)], CLAUDE)[0] == [user(word, POINT), user(word, sheet)]
    assert marked(BEDROCK, [], [user(word, pdf)], NOVA)[0] == [user(word, POINT, pdf)]
    assert marked(BEDROCK, [], [user({"toolResult": {}})], NOVA)[0] == [user({"toolResult": {}})]
    assert marked(BEDROCK, [], [user(word, POINT)], CLAUDE)[0] == [user(word, POINT)]


@pytest.mark.parametrize(
    ("wire", "model", "content"),
    [(ANTHROPIC, "m", TRICKY), (ANTHROPIC, "m", [text()]), (CHAT, "gpt-6", TRICKY), (BEDROCK, CLAUDE, [{"text": "é"}])],
)
def test_markers_find_their_place_in_another_programs_spelling(wire, model, content):
    items = [{"content": content, "role": "user", "n": 1.5}] * 21
    earlier, *rest = (f" {json.dumps(item, indent=1).replace('1.5', '1.50')}\n".encode() for item in items)
    fresh = b"," + b",".join(rest)
    marks = wire.marks(provider_for(wire.name, model), {"cache_control": BRIEF}, earlier, fresh, 4)
    found = with_inserts(earlier + fresh, marks.inserts)
    assert items != found == marked(wire, items[:1], items[1:], model, cache_control=BRIEF)[0]
