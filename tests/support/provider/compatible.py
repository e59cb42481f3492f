"""The rules of the providers that copy OpenAI's wires. A request goes to the one that its account is named for, or
else to the one that `MODELS` gives its model to.
"""

import json

from .exchange import matches, need

MODELS = {
    "azure": "Kimi-K2.5",
    "groq": "llama-3.3-70b-versatile",
    "mistral": "mistral-large-latest",
    "deepseek": "deepseek-v4-flash",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "xai": "grok-4.3",
    "google": "gemini-3.6-flash",
    "nvidia": "nvidia/nemotron-3-super",
    "vllm": "mistralai/Devstral-Small-2",
    "ollama": "qwen3:8b",
    "llama.cpp": "smollm2-135m",
}
LENIENT = "lenient"  # the account of a server that ignores fields that it does not know, and parses no arguments

# github.com/eigent-ai/eigent/issues/1827, MoonshotAI/kimi-cli/issues/2534, sipeed/picoclaw/pull/1196, and for Azure's
# models that are not OpenAI's, zed-industries/zed/issues/52000.
_REFUSE_THE_CACHE_KEY = ("groq", "nvidia", "google", "azure")
_STANDARD_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio"}
# github.com/BerriAI/litellm/issues/25595 and 30835, and tashfeenahmed/freellmapi/issues/1070.
_ONLY_EXTRA_FIELDS = {"groq": {"reasoning"}, "mistral": {"prefix"}}


def host_of(request):
    if request.account in (*MODELS, LENIENT):
        return request.account
    return next((host for host, model in MODELS.items() if model == request.model), "openai")


def reasoning_field(request):
    """Where a reply has its reasoning. Mistral's and Google's are in forms that are not simulated."""
    return {"groq": "reasoning", "mistral": None, "google": None}.get(host_of(request), "reasoning_content")


def is_claude(request):
    return host_of(request) == "openrouter" and "claude" in request.model


def check_envelope(request):
    host = host_of(request)
    refuses = host in _REFUSE_THE_CACHE_KEY and not (host == "azure" and request.model.startswith("gpt-"))
    need(not (refuses and "prompt_cache_key" in request.json), "property 'prompt_cache_key' is unsupported")
    need(host in ("openrouter", LENIENT) or "cache_control" not in request.json, "unknown parameter: cache_control")


def check_arguments(request, text, where):
    """See github.com/justrach/codegraff/issues/752, and for the Responses wire local-inference-lab/vllm/issues/684."""
    need(isinstance(text, str), f"{where}: arguments should be a string")
    try:
        is_object = isinstance(json.loads(text), dict)
    except ValueError:
        is_object = False
    need(is_object or host_of(request) == LENIENT, f"{where}: arguments must be a valid JSON object string")


def check_schema(request, schema, where):
    """See github.com/langchain-ai/langchainjs/issues/9804 and bnb-chain/bnbchain-mcp/issues/68."""
    if schema and host_of(request) not in ("google", "vllm", "ollama", "llama.cpp", LENIENT):
        refused = schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}
        need(not refused, f"{where}: the schema must not have {sorted(refused)} at the top level")
        need("properties" in schema, f"{where}: object schema missing properties")
        need(not _lacks_items(schema), f"{where}: array schema missing items")


def _lacks_items(value):
    if isinstance(value, dict):
        return (value.get("type") == "array" and "items" not in value) or any(map(_lacks_items, value.values()))
    return isinstance(value, list) and any(map(_lacks_items, value))


def check_role(request, role, where):
    """See github.com/earendil-works/pi/issues/1048."""
    need(role != "developer" or host_of(request) != "deepseek", f"{where}.role: unknown variant `developer`")


def check_chat(request):
    host, messages = host_of(request), request.json["messages"]
    turn_starts = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)
    for at, message in enumerate(messages):
        where, calls = f"messages[{at}]", message.get("tool_calls") or ()
        check_role(request, message["role"], where)
        if host in _ONLY_EXTRA_FIELDS:
            extra = message.keys() - _STANDARD_FIELDS - _ONLY_EXTRA_FIELDS[host]
            need(not extra, f"{where}: properties {sorted(extra)} are unsupported")
        if calls and at > turn_starts and host == "deepseek":  # pydantic_ai.providers.deepseek has this rule
            need("reasoning_content" in message, f"{where}: the reasoning_content must be passed back")
        if calls and at > turn_starts and host == "google":  # github.com/securo-finance/securo/issues/884
            signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
            need(signature, f"{where}: the function call is missing a thought_signature")
        if has_mistrals_template(request):
            # See github.com/anomalyco/opencode/issues/1680 and vllm-project/vllm/issues/9019.
            need(all(matches(r"[a-zA-Z0-9]{9}", call["id"]) for call in calls), f"{where}: an id has a length of 9")
            # pydantic_ai.models.mistral has this rule, for servers other than Mistral's own.
            follows_result = at and messages[at - 1]["role"] == "tool" and host != "mistral"
            need(not (follows_result and message["role"] == "user"), f"{where}: unexpected role 'user' after 'tool'")


def has_mistrals_template(request):
    return request.model in (MODELS["mistral"], MODELS["vllm"])
