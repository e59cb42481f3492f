"""The profiles of the conversations in tests/fixtures/requests-0.1.0, by id. Both releases can make them."""

from turnstore import Tool

from . import refused
from .agents import LOOKUP, profile
from .provider import WIRES, compatible

HOSTS = compatible.MODELS
GATEWAY = {"model": HOSTS["openrouter"]}

# The provider answered each request of these.
WARM = {
    **{wire: profile(wire) for wire in WIRES},
    **{f"translated to {wire}": profile(wire) for wire in WIRES},
    **{f"{count} markers on {wire}": profile(wire) for wire in ("anthropic", "bedrock-converse") for count in (2, 5)},
    **{host: profile("openai-chat", model=HOSTS[host]) for host in ("mistral", "deepseek", "xai", "ollama")},
    "responses on ollama": profile("openai-responses", model=HOSTS["ollama"]),
    "openrouter": profile("openai-chat", **GATEWAY),
    "openrouter, marked": profile("openai-chat", **GATEWAY, params={"cache_control": {"type": "ephemeral"}}),
    "lenient": profile("openai-chat", model="local", account=compatible.LENIENT, tools=[LOOKUP, refused.EITHER]),
}

# The provider refused the last request of each of these.
BLOCKED = {
    **{id: profile(case.wire, **({"model": case.model} if case.model else {})) for id, case in refused.CASES.items()},
    **{f"key on {host}": profile("openai-chat", model=HOSTS[host]) for host in ("groq", "nvidia", "google", "azure")},
    **{f"schema on {wire}": profile(wire, tools=[refused.EITHER]) for wire in WIRES if wire != "gemini"},
    "no properties": profile("openai-chat", tools=[Tool("now", "", {"type": "object"})]),
    "after an answer": profile("openai-chat", model=HOSTS["ollama"]),
}
