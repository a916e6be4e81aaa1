"""Times PyTorch's TCPStore client on `serialize store serve` and on PyTorch's own server, over loopback.

Preload numeric_names.c, or PyTorch looks up the name of every connection.
"""

import datetime
import itertools
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from measure import SERIALIZE, seconds
from torch.distributed import TCPStore

TIMEOUT, CLIENTS = datetime.timedelta(seconds=30), 256


def serve(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    _server = TCPStore(
        "127.0.0.1", port, None, True, TIMEOUT, wait_for_workers=False, master_listen_fd=listener.fileno()
    )
    signal.pause()


def load(port: int) -> dict[str, float]:
    def meet(key: str) -> bytes:
        store = TCPStore("127.0.0.1", port, None, False, TIMEOUT)
        if store.add(key, 1) == CLIENTS:
            store.set(key + "/go", "1")
        return store.get(key + "/go")

    client, rounds = TCPStore("127.0.0.1", port, None, False, TIMEOUT), itertools.count()
    with ThreadPoolExecutor(CLIENTS) as pool:
        return {
            "2,000 adds": seconds(lambda: [client.add("n", 1) for _ in range(2000)], 7),
            "2,000 gets": seconds(lambda: [client.get("n") for _ in range(2000)], 7),
            "256 clients meet": seconds(lambda: list(pool.map(meet, [f"meet{next(rounds)}"] * CLIENTS)), 7),
        }


def against(*command: str) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command[:-1], command[-1].format(port)], stdout=quiet, stderr=quiet) as server:
        try:
            return load(port)
        finally:
            server.kill()


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(int(sys.argv[1]))
    theirs = against(sys.executable, __file__, "{}")
    for what, ours in against(SERIALIZE, "store", "serve", "--listen", "127.0.0.1:{}").items():
        print(f"{what}: ours {ours * 1e3:.0f} ms, PyTorch's {theirs[what] * 1e3:.0f} ms, {theirs[what] / ours:.2f} x")
