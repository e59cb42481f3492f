"""A profile's parts, carried from one wire to another by `dataclasses.replace`."""

from ..errors import InvalidInput
from ..jsonio import Json, Object, dumps
from ..wires.base import RequestHead, Wire
from ..wires.json_access import obj, without
from ..wires.neutral import Tool
from ..wires.tool_schemas import as_tools

_OF_ONE_OPENAI_WIRE = ("reasoning_effort", "verbosity", "instructions", "truncation")
_MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


def rewired(head: RequestHead, source: RequestHead, old: Wire, new: Wire) -> RequestHead:
    """Whatever `head` has from `source`, which is in the form of the `old` wire, in a form that suits the `new` one."""
    system = head.system
    if system == source.system and not isinstance(system, str | None):
        system = "\n\n".join(_texts(system, old, new))
    tools = [each for tool in head.tools for each in (_tools(tool, old, new) if tool in source.tools else [tool])]
    defaults = old.arrange(source._replace(params={}), "key").fields
    params = {name: value for name, value in head.params.items() if name not in defaults or value != defaults[name]}
    for name, value in params.items() if head.params is source.params else ():
        if not means_the_same(name, value, old, new):
            raise _refusal(f"the param {name!r}", old, new, "params")
    return RequestHead(head.model, system, tools, params)


def _texts(system: Json, old: Wire, new: Wire) -> list[str]:
    if isinstance(system, str):
        return [system]
    if isinstance(system, list):
        return [text for element in system for text in _texts(element, old, new)]
    block = without(obj(system), _MARKERS)
    inner = next((block[key] for key in ("text", "content", "parts") if key in block), None)
    if block and inner is None:
        raise _refusal("a system prompt that is more than text", old, new, "system")
    return _texts(inner, old, new) if block else []


def _tools(tool: Tool | Object, old: Wire, new: Wire) -> list[Tool]:
    if isinstance(tool, Tool):
        return [tool]
    tools = as_tools(tool) if without(tool, _MARKERS) else []
    if tools is None:
        raise _refusal(f"the tool {dumps(tool).decode()[:80]}", old, new, "tools")
    return tools


def means_the_same(name: str, value: Json, old: Wire, new: Wire) -> bool:
    """OpenAI's two wires share most of their simple fields. Other wires share only some of the settings of sampling."""
    if name in old.neutral_options:
        return name in new.neutral_options and name not in _MARKERS
    both_openai = old.name.startswith("openai-") and new.name.startswith("openai-")
    return both_openai and isinstance(value, str | bool) and name not in _OF_ONE_OPENAI_WIRE


def _refusal(what: str, old: Wire, new: Wire, field: str) -> InvalidInput:
    return InvalidInput(
        f"The profile has {what} in the form of the {old.name} wire, which {new.name} does not take.",
        f"Pass {field}= as well, in a form that the new wire takes.",
    )
