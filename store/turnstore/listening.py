"""The socket on which the service or the proxy listens."""

import socket

from turnstore_projections.errors import InvalidInput


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"Cannot listen on {host} port {port}: {error.strerror}."
        raise InvalidInput(cause, "Choose another --host or --port.") from error
    # Connections inherit this. Without it, each reply's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
