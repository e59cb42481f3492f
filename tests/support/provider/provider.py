"""The provider itself, with no socket."""

import threading
import time
import zlib
from collections import deque

from . import chat, converse, gemini, messages, reported, responses
from .cache import Cache, Usage, tokens
from .exchange import Received, Refused, Say, as_bytes
from .framing import events_of
from .reply import Reply

MODULES = {
    "anthropic": messages,
    "openai-chat": chat,
    "openai-responses": responses,
    "bedrock-converse": converse,
    "gemini": gemini,
}
WIRES = tuple(MODULES)
_MODEL_IN_URL = ("bedrock-converse", "gemini")


def refusal(wire, body, *, model=None, account="default"):
    """Why the provider would refuse this body, or None."""
    try:
        _check(Received(wire, as_bytes(body), model, account))
    except Refused as refused:
        return refused.reason
    return None


def _check(request):
    module = MODULES[request.wire]
    if request.wire not in _MODEL_IN_URL and request.platform in ("direct", "azure"):
        request.model = request.json.get("model") or request.model
    if request.wire not in _MODEL_IN_URL and request.platform != "bedrock":
        request.stream = request.stream or request.json.get("stream") is True
    try:
        module.check(request)
        reported.check(request)
    except (KeyError, IndexError, TypeError, AttributeError) as error:  # the rules read fields without looking first
        raise Refused(f"malformed request: a field is missing or of the wrong type: {error!r}") from error


class Provider:
    def __init__(self, *, cache_minimum=0, strict=True):
        self.strict = strict
        self.cache = Cache(cache_minimum)
        self.brain = None
        self.received = []  # when not strict, only the latest: a benchmark would fill the memory
        self.refusals = []
        self.stalled = threading.Event()  # set while a response hangs at its `stall_after`
        self.releases = 0
        self._script = deque()
        self._count = 0
        self._lock = threading.Lock()

    def script(self, *says):
        """Queues replies, each a `Say` or a text. A refused request uses none."""
        self._script.extend(says)

    def release(self):
        """Lets go on every response that is stalled, or has begun and is about to stall."""
        self.stalled.clear()
        self.releases += 1

    def respond(self, wire, body, *, model=None, account="default", say=None):
        return self.answer(Received(wire, as_bytes(body), model, account), say)[1]

    def stream_events(self, wire, body, *, model=None, account="default", say=None):
        """The events as the SDK's raw stream has them, up to any cut or stall."""
        request = Received(wire, as_bytes(body), model, account, stream=True)
        say, response = self.answer(request, say)
        events = events_of(wire, say.sse) if say.sse else list(MODULES[wire].events(request, response))
        return events[: say.cut_after][: say.end_after][: say.stall_after]

    def answer(self, request, say=None):
        """The `Say` chosen for this request, and the response that it makes."""
        module = MODULES[request.wire]
        self._admit(request)
        say = say or self._next(request)
        say = Say(say) if isinstance(say, str) else say
        request.quirks = say.quirks
        if say.delay:
            time.sleep(say.delay)
        if say.status != 200:
            reason = say.text or f"scripted failure with status {say.status}"
            raise Refused(reason, say.status, say.response or module.error(say.status, reason))
        if say.response is not None or say.sse is not None:
            return say, say.response
        with self._lock:
            self._count += 1
            number = self._count
            usage = module.usage(request, self.cache) if self.strict else Usage(tokens(len(request.body)))
        # With the body in it, ids stay unique when a new Provider takes over a conversation.
        uid = f"{zlib.crc32(request.body) if self.strict else 0:08x}{number:06x}"
        return say, module.response(request, Reply(say, number, uid, usage), self.strict)

    def _admit(self, request):
        if not self.strict:
            self.received[:] = [request]
            request.model = request.model or "unread"
            request.stream = request.stream or (request.wire not in _MODEL_IN_URL and request.says_true(b"stream"))
            return
        self.received.append(request)
        try:
            _check(request)
        except Refused as refused:
            self.refusals.append(refused.reason)
            refused.body = MODULES[request.wire].error(refused.status, refused.reason)
            raise

    def _next(self, request):
        with self._lock:
            if self._script:
                return self._script.popleft()
        return (self.brain and self.brain(request)) or Say()
