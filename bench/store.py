"""Times PyTorch's TCPStore client over loopback: on our server, on ours built without epoll, and on PyTorch's.

The servers take turns, so that a busy machine slows them alike. Preload
numeric_names.c, or PyTorch looks up the name of every connection.
"""

import contextlib
import ctypes
import datetime
import signal
import socket
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from measure import SERIALIZE
from torch.distributed import TCPStore

TIMEOUT, CLIENTS, RUNS = datetime.timedelta(seconds=30), 256, 25
SERVE = ("store", "serve", "--listen", "127.0.0.1:{}")
PEER = "PyTorch's"
COMMANDS = {
    "ours": (SERIALIZE, *SERVE),
    "without epoll": (SERIALIZE + "-noepoll", *SERVE),
    PEER: (sys.executable, __file__, "{}"),
}


def serve(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    _server = TCPStore(
        "127.0.0.1", port, None, True, TIMEOUT, wait_for_workers=False, master_listen_fd=listener.fileno()
    )
    signal.pause()


class Server:
    """A server's process, and a client of it."""

    def __init__(self, command: tuple[str, ...], cleanup: contextlib.ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen([*command[:-1], command[-1].format(self.port)], stdout=quiet, stderr=quiet)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        self.cpu_clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(self.cpu_clock))
        self.client = self.connect()

    def connect(self) -> TCPStore:
        return TCPStore("127.0.0.1", self.port, None, False, TIMEOUT)

    def meet(self, key: str) -> bytes:
        store = self.connect()
        if store.add(key, 1) == CLIENTS:
            store.set(key + "/go", "1")
        return store.get(key + "/go")

    def time(self, work: Callable[["Server"], object]) -> tuple[float, float]:
        """Returns the elapsed seconds, and the server's processor seconds."""
        start, cpu_start = time.perf_counter(), time.clock_gettime(self.cpu_clock.value)
        work(self)
        elapsed = time.perf_counter() - start
        time.sleep(0.02)  # for the server to close the connections
        return elapsed, time.clock_gettime(self.cpu_clock.value) - cpu_start


def main() -> None:
    with contextlib.ExitStack() as cleanup, ThreadPoolExecutor(CLIENTS) as pool:
        servers = {name: Server(command, cleanup) for name, command in COMMANDS.items()}
        for what, work in {
            "2,000 adds": lambda s: [s.client.add("n", 1) for _ in range(2000)],
            "2,000 gets": lambda s: [s.client.get("n") for _ in range(2000)],
            "256 clients meet": lambda s: list(pool.map(s.meet, [uuid.uuid4().hex] * CLIENTS)),
        }.items():
            runs = [{name: server.time(work) for name, server in servers.items()} for _ in range(RUNS)]
            print(what)
            for name in servers:
                elapsed, cpu = (statistics.median(run[name][i] for run in runs) * 1e3 for i in (0, 1))
                speed = statistics.median(run[PEER][0] / run[name][0] for run in runs)
                print(f"  {name}: {elapsed:.0f} ms, {speed:.2f} x {PEER} speed; the server's CPU took {cpu:.0f} ms")


if __name__ == "__main__":
    serve(int(sys.argv[1])) if sys.argv[1:] else main()
