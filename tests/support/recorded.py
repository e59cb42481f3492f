"""Programs that build their own requests, and send them through the recording client with no socket."""

import json

import httpx2

import turnstore

from .provider import MODELS, Provider, Say

MARKER = {"cache_control": {"type": "ephemeral"}}
PATHS = {
    "anthropic": "/v1/messages",
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "bedrock-converse": "/model/{model}/converse",
    "gemini": "/v1beta/models/{model}:generateContent",
}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class Program:
    """`sent` has each body that reached the provider. One that the provider would refuse is answered all the same."""

    def __init__(self, *target, wire="anthropic", **settings):
        self.wire, self.sent, self.provider, self._response = wire, [], Provider(), None
        self.client = turnstore.recording(*target, transport=httpx2.MockTransport(self._answer), **settings)

    def _answer(self, request):
        self.sent.append(request.content)
        status, content = self._response(request.content)
        return httpx2.Response(status, content=iter([content]))

    def post(self, body, response=None, status=200, model=None):
        """`response` is bytes or JSON. Without one the reply is numbered, on the anthropic wire."""
        numbered = {"role": "assistant", "content": [{"type": "text", "text": f"Reply {len(self.sent) + 1}."}]}
        response = {"type": "message", **numbered, "stop_reason": "end_turn"} if response is None else response
        self._response = lambda _: (status, response if isinstance(response, bytes) else compact(response))
        return self._post(body, model)

    def ask(self, messages, say=None, **fields):
        """Sends an anthropic request to the strict provider, and returns the reply as it would be sent back."""
        self._response = lambda body: (200, compact(self.provider.respond(self.wire, body, say=say or Say())))
        body = {"model": MODELS[self.wire], "max_tokens": 99, "messages": messages, "system": "Be brief.", **fields}
        return assistant(self._post(body).json()["content"])

    def _post(self, body, model=None):
        path = PATHS[self.wire].format(model=(model or MODELS[self.wire]).replace("/", "%2F"))
        return self.client.post(f"http://127.0.0.1{path}", content=body if isinstance(body, bytes) else compact(body))


def replayed(store, branch):
    """The body of every request of the branch's conversation, in the order that they were made."""
    requests = [request for node in branch.tree() for request in store.branch(node.id).requests()]
    return [store.replay(request.id).body for request in sorted(requests, key=lambda request: request.time)]


def stored_bytes(store):
    return store._context.database.query("SELECT sum(length(state)) FROM {events}", {})[0][0]


def play(store, id, wire, recording, spell=compact):
    """Sends one of the corpus's recordings. Returns the bodies sent, and their conversation."""
    program = Program(store, id, wire=wire)
    for exchange in recording["exchanges"]:
        response = exchange["stream"].encode() if exchange["stream"] else exchange["response"] or b""
        program.post(spell(exchange["request"]), response, exchange["status"], exchange["model"])
    return program.sent, store.conversation(id)


def copies(store, text):
    rows = store._context.database.query("SELECT state FROM {events}", {})
    return sum(bytes(row[0]).count(text.encode()) for row in rows)


def marked(message):
    blocks = (
        message["content"] if isinstance(message["content"], list) else [{"type": "text", "text": message["content"]}]
    )
    return {**message, "content": [*blocks[:-1], {**blocks[-1], **MARKER}]}


def respond_with(text):
    return {"type": "message", **assistant([{"type": "text", "text": text}])}
