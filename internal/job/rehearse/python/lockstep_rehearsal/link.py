"""A rank's one connection to `serialize`. A message is a line of JSON, and then the bytes that it announces."""

from __future__ import annotations

import _thread
import contextlib
import itertools
import json
import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Connection:
    def __init__(self, path: str) -> None:
        self._lock = threading.RLock()
        self.socket = socket.socket(socket.AF_UNIX)
        # The address of a socket is short, and the path of its directory may not be.
        directory = os.open(os.path.dirname(path), os.O_RDONLY)
        self.socket.connect(f"/proc/self/fd/{directory}/{os.path.basename(path)}")
        os.close(directory)

    def send(self, message: dict[str, Any], data: bytes = b"") -> None:
        whole = _encode(message).encode() + b"\n" + data
        with self._lock:
            self.socket.sendall(whole)

    def close(self) -> None:
        os.close(self.socket.detach())


class Request:
    """An op that is on its way. `land` takes its result, on the link's own thread."""

    def __init__(self, fields: dict[str, Any], data: bytes, land: Callable[[dict[str, Any], bytes], None]) -> None:
        self.fields, self.data, self.land = fields, data, land
        self.call: Any = None  # the recorder's
        self.wait: Callable[[], Any] | None = None  # set if it is a GPU's work


_connection: Connection | None = None
_address: tuple[str, int] | None = None  # the socket, and the rank that this process is or descends from
_ids = itertools.count()
unfinished: dict[int, Request] = {}
steps = 0  # that the script's optimizers have taken


def connect(path: str, rank: int, answer: Callable[[], dict[str, Any]]) -> None:
    """`answer` says where the rank stands, whenever `serialize` asks."""
    global _connection, _address
    _connection, _address = Connection(path), (path, rank)
    _connection.send({"hello": rank})
    os.register_at_fork(after_in_child=_disconnect)
    _thread.start_new_thread(_receive, (_connection, answer))  # which the script's threading.enumerate() does not show


def _disconnect() -> None:
    """A child of the rank, such as a data loader's worker, is no rank."""
    global _connection
    if _connection is not None:
        _connection.close()
    _connection = None
    unfinished.clear()


def is_connected() -> bool:
    return _connection is not None


def send(message: dict[str, Any]) -> None:
    if _connection is not None:
        _connection.send(message)


def send_for_rank(message: dict[str, Any]) -> None:
    """Is `send` for what a child of the rank must tell too."""
    if _connection is None and _address is not None:
        with contextlib.closing(Connection(_address[0])) as connection:
            connection.send({"childOf": _address[1], **message})
    else:
        send(message)


def issue(lane: str, batch: list[Request]) -> None:
    assert _connection is not None
    for request in batch:
        request.fields["id"] = number = next(_ids)
        unfinished[number] = request
    ops = [request.fields for request in batch]
    message = {"issue": {"lane": lane, "ops": ops, "steps": steps, "makes": "/making/" in ops[0]["group"]}}
    _connection.send(message, b"".join(request.data for request in batch))


def await_device() -> None:
    """Waits for all the calls that a GPU would have to finish."""
    for request in list(unfinished.values()):
        if request.wait is not None:
            request.wait()


def _receive(connection: Connection, answer: Callable[[], dict[str, Any]]) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGSEGV})  # they are the script's
    try:
        with connection.socket.makefile("rb") as stream:
            for line in stream:
                message = json.loads(line)
                if "id" in message:
                    unfinished[message["id"]].land(message, stream.read(message["bytes"]))
                    del unfinished[message["id"]]
                else:
                    connection.send({"stand": {**answer(), "round": message["round"], "steps": steps}})
    except ConnectionError:
        pass
    except BaseException as error:
        connection.send({"broken": f"{type(error).__name__}: {error}"})
        raise
    os.kill(os.getpid(), signal.SIGKILL)  # `serialize` has gone
