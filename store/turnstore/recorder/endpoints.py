"""Which requests are model calls, and what may be kept of their URLs and headers."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from turnstore_projections.recording.profiles import Endpoint

_WIRES = (
    ("openai-chat", re.compile(r"(?:/deployments/([^/]+))?/chat/completions$")),
    ("openai-responses", re.compile(r"()/responses$")),
    ("anthropic", re.compile(r"()/v1/messages$")),
    ("anthropic", re.compile(r"/anthropic/models/((?!count-tokens)[^/]+):(?:rawPredict|streamRawPredict)$")),
    ("anthropic", re.compile(r"/model/(.*(?:anthropic|claude).*)/invoke(?:-with-response-stream)?$")),
    ("bedrock-converse", re.compile(r"/model/(.+)/converse(?:-stream)?$")),
    ("gemini", re.compile(r"/([^/]+):(?:generateContent|streamGenerateContent)$")),
)
# Only what is known to hold no credential is kept.
_QUERY = ("alt", "beta", "api-version")
_HEADERS = {"anthropic-beta": "anthropic-beta", "openai-beta": "OpenAI-Beta"}


def endpoint_of(method: str, url: str, headers: Mapping[str, str], agent: str, account: str) -> Endpoint | None:
    parts = urlsplit(url)
    for wire, pattern in _WIRES if method == "POST" else ():
        if found := pattern.search(parts.path):
            query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] in _QUERY])
            kept = {_HEADERS[name.lower()]: value for name, value in headers.items() if name.lower() in _HEADERS}
            return Endpoint(
                wire, unquote(found[1] or ""), f"{parts.path}?{query}".removesuffix("?"), kept, agent, account
            )
    return None
