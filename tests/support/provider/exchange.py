"""What comes in, and what is to go out."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class Refused(Exception):
    """An error response: a body that breaks a rule, or a scripted fault. `body` is in the provider's own shape."""

    def __init__(self, reason, status=400, body=None):
        super().__init__(reason)
        self.reason, self.status, self.body = reason, status, body


@dataclass(frozen=True)
class Say:
    """One reply, on any wire."""

    text: str | None = None  # None: a numbered text, unless there are calls. "": no text at all
    calls: Sequence[tuple] = ()  # (name, arguments) or (name, arguments, id)
    thinking: str | None = None
    compaction: str | None = None  # Anthropic and Responses only; the other wires have no such block
    # "length" and "refusal" are put in the wire's words, and "length" cuts the last call's arguments. Anything else
    # goes out as it is. Gemini's "CONTINUATION" comes with a token.
    stop: str | None = None
    from_code: bool = False  # Anthropic and Responses: the provider starts running code, which makes any calls
    toolset: str | None = None  # Anthropic: the calls are members of this toolset
    # How streams differ between servers. Chat: "changing ids", "no finish reason". Gemini: "partial arguments".
    # Anthropic: "token estimates". On Responses, streamed or not, "settings" adds items that configure the model.
    quirks: Sequence[str] = ()
    call_ids: bool = True  # False: Gemini's calls come without ids

    status: int = 200
    delay: float = 0  # seconds before the response begins
    cut_after: int | None = None  # the connection drops after this many events; unstreamed, before any response
    end_after: int | None = None  # the stream ends after this many events, with no error at the HTTP level
    stall_after: int | None = None  # hangs there until `provider.release()`, or until the client goes

    response: dict | None = None  # canned, sent with `status`
    sse: str | None = None  # canned stream; re-framed where the route uses AWS event streams


@dataclass
class Received:
    wire: str
    body: bytes = field(repr=False)
    model: str | None = None
    account: str = "default"
    stream: bool = False
    path: str = ""
    headers: dict = field(default_factory=dict, repr=False)  # names in lower case
    platform: str = "direct"  # or "bedrock", "vertex", "azure": another company's route to the same wire
    quirks: Sequence[str] = ()  # those of the `Say` that answers it

    @cached_property
    def json(self):
        return parse(self.body)

    def says_true(self, name):
        """Whether the body sets this flag, found without parsing it."""
        return b'"%s":true' % name in self.body or b'"%s": true' % name in self.body


def as_bytes(body):
    if isinstance(body, dict):
        return json.dumps(body, separators=(",", ":")).encode()
    return body.encode(errors="surrogatepass") if isinstance(body, str) else bytes(body)


def parse(body):
    try:
        parsed = json.loads(body.decode(), parse_constant=_refuse_constant)
        if _SURROGATE_ESCAPE.search(body):
            json.dumps(parsed, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("the body is not valid JSON: it holds a lone surrogate") from None
    except ValueError as error:
        raise Refused(f"the body is not valid JSON: {error}") from None
    need(isinstance(parsed, dict), "the body is not a JSON object")
    return parsed


def _refuse_constant(name):
    raise ValueError(f"{name} is not a number")


def need(condition, reason):
    if not condition:
        raise Refused(reason)


def matches(pattern, value):
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def check_texts(blocks, where):
    """For Claude, white space passes only beside other content: between citations, say, or ahead of a call."""
    texts = [block.get("text", "other content") for block in blocks if "cachePoint" not in block]
    need(all(texts) and (not texts or any(text.strip() for text in texts)), f"{where}: text must be non-empty")


def pieces(text):
    """The text as a stream delivers it: word by word, or in larger pieces where it is long."""
    if len(text) > 2000:
        return [text[start : start + 200] for start in range(0, len(text), 200)]
    return re.findall(r"\s*\S+|\s+", text)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]
