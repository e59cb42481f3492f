"""A TCP relay on loopback, in front of a test's own server, that can lose replies, hang or cut its connections."""

import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread


class Relay:
    def __init__(self, port: int) -> None:
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: set[socket.socket] = set()
        self.url = f"postgresql://postgres@127.0.0.1:{self._listener.getsockname()[1]}/postgres"
        self.silent = False  # swallow all traffic
        self.loses_reply: Callable[[bytes], bool] = lambda sent: False  # the server answers, and the client is cut off
        self.lost = 0
        self.round_trips = 0
        self.bytes = 0
        Thread(target=self._accept, daemon=True).start()

    def lose_one_reply(self, to: bytes) -> None:
        lost = self.lost
        self.loses_reply = lambda sent: to in sent and self.lost == lost

    def cut(self) -> None:
        self._end(*self._sockets.copy())

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._end(self._listener)
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        server, doomed, asked = socket.socket(), Event(), Event()
        self._sockets.update((client, server))

        def onward(data: bytes) -> bool:
            self.round_trips += not asked.is_set()
            asked.set()
            if self.loses_reply(data):
                doomed.set()
            return True

        def back(_: bytes) -> bool:
            asked.clear()
            if doomed.is_set():
                self.lost += 1
            return not doomed.is_set()

        if server.connect_ex(("127.0.0.1", self._port)):
            self._end(client, server)
        else:
            Thread(target=self._pump, args=(server, client, back), daemon=True).start()
            self._pump(client, server, onward)

    def _pump(self, source: socket.socket, target: socket.socket, passes: Callable[[bytes], bool]) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and passes(data):
                self.bytes += len(data)
                if not self.silent:
                    target.sendall(data)
        self._end(source, target)

    def _end(self, *sockets: socket.socket) -> None:
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
