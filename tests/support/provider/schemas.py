"""Bodies checked against the SDKs' own descriptions of a request. Unknown fields count as problems.

TypedDicts are walked here rather than given to pydantic, which checks an Iterable only when it is consumed, and takes
seconds to build these types. botocore's own validator skips enums, patterns and upper limits.
"""

import base64
import collections.abc
import importlib
import re
import types
import typing
import warnings
from functools import cache

import typing_extensions

from .exchange import Refused, as_bytes, need, parse
from .signatures import canonical

_REQUEST_TYPES = {
    "anthropic": ("anthropic.types.message_create_params", "anthropic.types.beta.message_create_params"),
    "openai-chat": ("openai.types.chat.completion_create_params",),
    "openai-responses": ("openai.types.responses.response_create_params",),
}
_HISTORY_TYPES = {
    "anthropic": ("anthropic.types.beta", "BetaContentBlockParam"),
    "openai-responses": ("openai.types.responses", "ResponseInputItemParam"),
}
_USUAL_FIELDS = {"type", "text", "id", "name", "input", "tool_use_id", "content", "is_error", "thinking", "signature"}
_USUAL_FIELDS |= {"cache_control", "source", "role", "status", "call_id", "arguments", "output"}
_USUAL_FIELDS |= {"thought", "thoughtSignature", "functionCall", "functionResponse"}
_SCALARS = {"string": str, "blob": str, "boolean": bool, "integer": int, "long": int, "float": float, "double": float}


def schema_problems(wire, body, model=None):
    """Where the body departs from the SDK's request types. Anthropic's may fit the stable or the beta ones."""
    try:
        body = parse(as_bytes(body))
    except Refused as refused:
        return [refused.reason]
    if wire == "gemini":
        return _gemini_problems(body)
    if wire == "bedrock-converse":
        return list(_shape_problems(body | {"modelId": model or "model"}, _converse_shape(), "body"))
    body = {"model": model, **body} if model else body
    for module in _REQUEST_TYPES[wire]:
        if not (problems := _type_problems(body, _request_type(module, body.get("stream") is True), "body")):
            break
    return problems


def check_fields(wire, value, where):
    """Refuses a field that the SDK's type for this block, item or part lacks. A type that the SDK lacks passes."""
    if value.keys() <= _USUAL_FIELDS:  # Loading an SDK's types takes a second, which most processes are spared.
        return
    extra = value.keys() - fields_by_type(wire).get(value.get("type") if wire != "gemini" else "part", value.keys())
    need(not extra, f"{where}: extra inputs are not permitted: {sorted(extra)}")


@cache
def fields_by_type(wire):
    if wire == "gemini":
        return {
            "part": {field.alias for field in importlib.import_module("google.genai.types").Part.model_fields.values()}
        }
    module, name = _HISTORY_TYPES[wire]
    found = {}
    for member in _typed_dicts(getattr(importlib.import_module(module), name)):
        fields, _ = _fields(member)
        for kind in typing.get_args(fields.get("type")):
            found.setdefault(kind, set()).update(fields)
    return found


def _typed_dicts(hint):
    if typing_extensions.is_typeddict(hint):
        return [hint]
    inner = [hint.__value__] if isinstance(hint, typing_extensions.TypeAliasType) else typing.get_args(hint)
    return [member for argument in inner for member in _typed_dicts(argument)]


@cache
def _request_type(module, stream):
    names = vars(importlib.import_module(module))
    return next(names[n] for n in names if n.endswith("ParamsStreaming" if stream else "ParamsNonStreaming"))


@cache
def _fields(typed_dict):
    hints = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
    return typing_extensions.get_type_hints(typed_dict), required


def _is(value, scalar):
    return type(value) is scalar or (scalar is float and type(value) is int)


def _type_problems(value, hint, where):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in (object, typing.Any):
        return []
    if isinstance(hint, typing_extensions.TypeAliasType):
        return _type_problems(value, hint.__value__, where)
    if origin in (typing.Union, types.UnionType):
        return _union_problems(value, arguments, where)
    if origin in (typing.Literal, typing_extensions.Literal):
        return [] if value in arguments else [f"{where}: {value!r:.60} is not one of {arguments}"]
    if typing_extensions.is_typeddict(hint) and isinstance(value, dict):
        return _typed_dict_problems(value, hint, where)
    if origin in (dict, collections.abc.Mapping):
        if isinstance(value, dict):
            return [p for name, item in value.items() for p in _type_problems(item, arguments[1], f"{where}.{name}")]
    elif origin is not None and isinstance(value, list):
        return [p for at, item in enumerate(value) for p in _type_problems(item, arguments[0], f"{where}[{at}]")]
    return [] if _is(value, hint) else [f"{where}: {value!r:.60} is not {getattr(hint, '__name__', hint)}"]


def _typed_dict_problems(value, hint, where):
    fields, required = _fields(hint)
    problems = [f"{where}.{name}: required by {hint.__name__}" for name in sorted(required - value.keys())]
    is_open = getattr(hint, "__extra_items__", None) not in (None, typing_extensions.NoExtraItems)
    for name, item in value.items():
        if name in fields:
            problems += _type_problems(item, fields[name], f"{where}.{name}")
        elif not is_open:
            problems.append(f"{where}.{name}: unknown to {hint.__name__}")
    return problems


def _union_problems(value, members, where):
    """Nothing if any member fits; else the problems of the one that comes nearest."""
    failures = []
    for member in [member for member in members if not _has_other_tag(value, member)] or members:
        if not (problems := _type_problems(value, member, where)):
            return []
        failures.append(problems)
    return min(failures, key=lambda problems: (problems[0].startswith(f"{where}:"), len(problems)))


def _has_other_tag(value, member):
    if not (isinstance(value, dict) and typing_extensions.is_typeddict(member)):
        return False
    fields, _ = _fields(member)
    return any(
        tag in value and tag in fields and _type_problems(value[tag], fields[tag], "") for tag in ("type", "role")
    )


@cache
def _converse_shape():
    import botocore.session

    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def _shape_problems(value, shape, where):
    kind = shape.type_name
    if kind == "structure" and shape.is_document_type:
        return
    if not _is(value, _SCALARS.get(kind, list if kind == "list" else dict)):
        yield f"{where}: {value!r:.60} is not a {kind}"
    elif kind == "structure":
        yield from _structure_problems(value, shape, where)
    else:
        yield from _limit_problems(value, shape, where)
        for at, item in enumerate(value) if kind == "list" else value.items() if kind == "map" else ():
            yield from _shape_problems(item, shape.member if kind == "list" else shape.value, f"{where}[{at}]")


def _structure_problems(value, shape, where):
    yield from (f"{where}.{name}: required by {shape.name}" for name in shape.required_members if name not in value)
    if shape.is_tagged_union and len(value) != 1:
        yield f"{where}: {shape.name} takes exactly one key"
    for name, item in value.items():
        if name in shape.members:
            yield from _shape_problems(item, shape.members[name], f"{where}.{name}")
        else:
            yield f"{where}.{name}: unknown to {shape.name}"


def _limit_problems(value, shape, where):
    limits = shape.metadata
    size = value if isinstance(value, int | float) else len(value)
    if not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{where}: outside the limits of {shape.name}"
    if "enum" in limits and value not in limits["enum"]:
        yield f"{where}: {value!r:.60} is not one of {limits['enum']}"
    if "pattern" in limits and shape.name != "ConversationalModelId" and not re.fullmatch(limits["pattern"], value):
        yield f"{where}: {value!r:.60} does not match {limits['pattern']}"
    if shape.type_name == "blob":
        try:
            base64.b64decode(value, validate=True)
        except ValueError:
            yield f"{where}: not base64"


@cache
def _gemini_request():
    """The SDK has a type for each field of the REST body, but none for the body."""
    import pydantic
    from google.genai import types as genai

    class Request(genai._common.BaseModel):
        contents: list[genai.Content]
        model: str | None = None
        system_instruction: genai.Content | None = None
        tools: list[genai.Tool] | None = None
        tool_config: genai.ToolConfig | None = None
        generation_config: genai.GenerationConfig | genai.GenerateContentConfig | None = None
        safety_settings: list[genai.SafetySetting] | None = None
        cached_content: str | None = None
        cache_control: genai.RequestCacheControl | None = None
        service_tier: str | None = None
        labels: dict[str, str] | None = None

    return Request, pydantic.ValidationError


def _gemini_problems(body):
    request, invalid = _gemini_request()
    with warnings.catch_warnings(record=True) as caught:  # the SDK only warns of a value outside an enum
        warnings.simplefilter("always")
        try:
            request.model_validate_json(canonical(body))
        except invalid as error:
            return [f"body.{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()]
    return [str(warning.message) for warning in caught if "is not a valid" in str(warning.message)]
