"""Over HTTP.

One client on loopback, against `turnstore serve`. A turn is four calls: start, request, response and close.
"""

import json
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from uuid import uuid4

from support.serving import bearer, served

from ..harness import PROFILE, Driver, duration, response_for, timed

REPLY = {"role": "assistant", "content": "It left the depot this morning."}


class Client:
    def __init__(self, url, token):
        self.connection, self.headers = HTTPConnection(url.removeprefix("http://")), bearer(token)

    def call(self, method, path, body=None, keyed=False):
        headers = (
            self.headers | {"Content-Type": "application/json"} | ({"Idempotency-Key": uuid4().hex} if keyed else {})
        )
        self.connection.request(method, f"/v1/{path}", body and json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        data = response.read()
        assert response.status == 200, data
        return data

    def turn(self, keyed=False):
        started = self.call("POST", "turn?branch=chat", {"input": ["Where is it?"]}, keyed)
        self.headers["Turnstore-Turn"] = json.loads(started)["token"]
        for step, body in {"request": None, "response": response_for(REPLY), "close": None}.items():
            self.call("POST", f"turn/{step}?branch=chat", body, keyed)

    def close(self):
        self.connection.close()


def run(bench):
    for kind in bench.kinds:
        for length in (20,) if bench.quick else (20, 2000):
            place = bench.place(kind)
            options = ["--db", place.url, *(["--schema", place.schema] if place.schema else [])]
            with place.open() as store, served(*options) as (_, url, token), closing(Client(url, token)) as client:
                Driver(chat := store.conversation("chat", PROFILE)).grow(bench.steps(), length)
                for name, pair in works(store, chat, client).items():
                    direct, served_in = (timed(work, 5 if bench.quick else 21) for work in pair)
                    bench.row(
                        work=name, database=kind, messages=length, library=duration(direct), http=duration(served_in)
                    )


def works(store, chat, client):
    def get(path):
        return partial(client.call, "GET", path)

    def turn():
        Driver(chat).step(["Where is it?"], REPLY)

    return {
        "A page of the list": (partial(store.conversations, limit=50), get("conversations")),
        "A page of a transcript": (partial(chat.transcript, limit=20), get("branch/transcript?branch=chat&limit=20")),
        "The next body": (chat.payload, get("branch/payload?branch=chat")),
        "A turn": (turn, client.turn),
        "A turn, each call keyed": (turn, partial(client.turn, keyed=True)),
        "A search": (partial(store.search, "depot"), get("search?q=depot")),
    }
