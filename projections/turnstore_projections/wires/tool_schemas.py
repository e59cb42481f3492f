"""A tool's JSON Schema in a form that its provider takes. A mended schema accepts exactly the same arguments."""

import re

from ..errors import InvalidInput
from ..jsonio import Json, Object, dumps
from .json_access import is_objects, obj, objects, present, string, without
from .neutral import Tool
from .providers import Provider

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_BY_OPENAI = (*_COMBINATORS, "not", "enum", "const")
_CONDITIONAL = ("if", "then", "else")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = (*_COMBINATORS, *_CONDITIONAL, "not", "items", "prefixItems", "contains", "additionalProperties")
_SCHEMA_KEYS = ("input_schema", "parametersJsonSchema", "parameters_json_schema", "parameters")
_PLAIN_TOOL = ("type", "name", "description", "inputSchema", *_SCHEMA_KEYS, "cache_control")


def mend_tool(tool: Tool, wire: str, provider: Provider) -> Tool:
    """The tool with a schema that the provider takes. One that is no object's schema is left for the wire to refuse."""
    schema = tool.parameters
    if provider.any_schema or not isinstance(schema, dict) or not schema:
        return tool
    openai = wire.startswith("openai-")
    if refused := [key for key in (_REFUSED_BY_OPENAI if openai else _COMBINATORS) if key in schema]:
        schema = _moved_off_the_root(tool.name, schema, refused)
    if openai:
        schema = _with_items(schema if "properties" in schema else {**schema, "properties": _properties(schema)})
    return Tool(tool.name, tool.description, schema)


def as_tools(tool: Object) -> list[Tool] | None:
    """The Tools that a dict in any wire's form stands for. None where it says more than a Tool can."""
    if tool.keys() <= {"functionDeclarations", "function_declarations"}:
        each = [as_tools(declared) for declarations in tool.values() for declared in objects(declarations)]
        return [found for tools in each for found in tools or ()] if all(each) else None
    spec = obj(tool.get("toolSpec") or tool.get("function")) or tool
    schema = next((spec[key] for key in _SCHEMA_KEYS if key in spec), obj(spec.get("inputSchema")).get("json"))
    is_function = tool.get("type") in (None, "function") or "input_schema" in tool
    if not (is_function and "name" in spec) or present(without(spec, _PLAIN_TOOL)):
        return None
    return [Tool(spec["name"], string(spec.get("description")), schema or {})]


def _moved_off_the_root(name: str, schema: Object, refused: list[str]) -> Object:
    """Providers refuse these keywords only at the root. Under a condition that always holds they mean the same."""
    moving = [*refused, *_CONDITIONAL]
    if pointer := re.search(rf'"\$ref":"#/({"|".join(moving)})[/"]', dumps(schema).decode()):
        raise InvalidInput(
            f"The provider refuses {refused[0]} at the root of the tool {name}'s schema, and a $ref points into "
            f"its {pointer[1]}.",
            "Move what the $ref names into $defs.",
        )
    moved = {key: value for key, value in schema.items() if key in moving}
    return {**without(schema, moving), "properties": _properties(schema), "if": {}, "then": moved}


def _properties(schema: Object) -> Json:
    """Some providers show the model only the root's properties, so those that its branches declare are added."""
    own = schema.get("properties", {})
    if not isinstance(own, dict) or "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return own  # here one more name would change what is allowed
    added = _declared(schema, [schema, *objects(schema.get("allOf"))])
    for key in ("anyOf", "oneOf"):
        branches = [_declared(schema, [branch]) for branch in objects(schema.get(key))]
        whole = is_objects(schema.get(key))
        for name in dict.fromkeys(name for branch in branches for name in branch):
            added.setdefault(name, _in_any(name, branches if whole else [*branches, {}]))
    return own | without(added, own)


def _declared(root: Object, schemas: list[Object]) -> Object:
    """The properties that these schemas declare, themselves or through a reference to one of the root's definitions."""
    declared: Object = {}
    for schema in schemas:
        found = re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", string(schema.get("$ref")))
        target = obj(obj(root.get(found[1])).get(found[2])) if found else {}
        declared |= obj(target.get("properties")) | obj(schema.get("properties"))
    return declared


def _in_any(name: str, branches: list[Object]) -> Json:
    """What holds of a property whichever branch applies. Unless all declare it, that is only its description."""
    forms = list({dumps(branch[name]): branch[name] for branch in branches if name in branch}.values())
    if all(name in branch for branch in branches):
        return forms[0] if len(forms) == 1 else {"anyOf": forms}
    return present({"description": obj(forms[0]).get("description")})


def _with_items(schema: Json) -> Json:
    """OpenAI refuses an array that does not say what its items are. An empty schema allows any."""
    if not isinstance(schema, dict):
        return [*map(_with_items, schema)] if isinstance(schema, list) else schema
    mended = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS:
            mended[key] = _with_items(value)
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            mended[key] = {name: _with_items(inner) for name, inner in value.items()}
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and "unevaluatedItems" not in schema:
        mended.setdefault("items", {})
    return mended
