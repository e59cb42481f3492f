"""A Tool's schema reaches each wire in a form that the provider takes, and that means the same."""

import json
from itertools import product

import pytest
from jsonschema import Draft202012Validator

from support import refused
from support.agents import profile, talk
from support.provider import WIRES
from turnstore import InvalidInput, Tool

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
CAT = {"properties": {"kind": {"const": "cat"}, "url": TEXT}, "required": ["kind"]}
DOG = {"properties": {"kind": {"const": "dog"}, "file": NUMBER}, "required": ["kind"], "additionalProperties": False}
SCHEMAS = {
    "anyOf": refused.EITHER.parameters,
    "oneOf": {"oneOf": [CAT, DOG]},
    "oneOf by reference": {"oneOf": [{"$ref": "#/$defs/c"}, {"$ref": "#/$defs/d"}], "$defs": {"c": CAT, "d": DOG}},
    "a branch that allows anything": {"anyOf": [True, CAT]},
    "allOf": {"allOf": [CAT, {"properties": {"file": TEXT}}]},
    "closed root": {"properties": {"kind": TEXT}, "additionalProperties": False, "anyOf": [CAT, DOG]},
    "unevaluated": {"unevaluatedProperties": False, "anyOf": [CAT, DOG]},
    "not": {"type": "object", "properties": {"url": TEXT}, "not": {"required": ["file"]}},
    "a condition of its own": {"anyOf": [CAT, DOG], "if": {"required": ["url"]}, "then": {"required": ["tags"]}},
    "root reference": {"$ref": "#/$defs/c", "$defs": {"c": CAT}},
    "no properties": {"type": "object"},
    "a map": {"type": "object", "additionalProperties": {"type": "array"}},
}
VALUES = {"kind": ["cat", "dog", 1], "url": ["u", 1], "file": ["f", 1], "tags": [[1, "a"], "t"]}
ARGUMENTS = [
    {name: value for name, value in zip(VALUES, values, strict=True) if value is not None}
    for values in product(*([None, *choices] for choices in VALUES.values()))
]


def schema_sent(memory, wire, schema, **fields):
    agent = profile(wire, tools=[Tool("attach", "", schema)], **fields)
    body = json.loads(talk(memory.conversation(None, agent), "Hello.").body)
    tool = (body.get("toolConfig") or body)["tools"][0]
    spec = tool.get("function") or tool.get("toolSpec") or tool.get("functionDeclarations", [tool])[0]
    found = [spec.get(key) for key in ("input_schema", "parameters", "parametersJsonSchema")]
    return next(filter(None, found), None) or spec["inputSchema"]["json"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_mended_schema_accepts_the_same_arguments(memory, name):
    allowed = [*map(Draft202012Validator(SCHEMAS[name]).is_valid, ARGUMENTS)]
    assert any(allowed)
    for sent in {json.dumps(schema_sent(memory, wire, SCHEMAS[name])) for wire in WIRES}:
        assert [*map(Draft202012Validator(json.loads(sent)).is_valid, ARGUMENTS)] == allowed, sent


def test_the_branches_properties_are_shown_at_the_root(memory):
    shown = schema_sent(memory, "openai-chat", SCHEMAS["oneOf by reference"])["properties"]
    assert shown == {"kind": {"anyOf": [{"const": "cat"}, {"const": "dog"}]}, "url": {}, "file": {}}


def test_a_schema_is_left_alone_where_the_provider_takes_it(memory):
    either = refused.EITHER.parameters
    assert schema_sent(memory, "gemini", either) == either
    assert schema_sent(memory, "anthropic", {"type": "object"}) == {"type": "object"}
    assert schema_sent(memory, "openai-chat", either, model="qwen3:8b", provider="ollama") == either


def test_what_cannot_be_mended_is_refused_when_the_profile_is_made():
    pointing = {"anyOf": [CAT], "properties": {"pet": {"$ref": "#/anyOf/0"}}}
    with pytest.raises(InvalidInput, match=r"attach.*\$defs"):
        profile(tools=[Tool("attach", "", pointing)])
    with pytest.raises(InvalidInput, match="Two tools are named attach"):
        profile(tools=[Tool("attach"), Tool("attach")])
