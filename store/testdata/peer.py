"""PyTorch's side of the store tests. usage: peer.py serve | peer.py share PATH"""

import socket
import sys
from datetime import timedelta

from torch.distributed import FileStore, TCPStore

if sys.argv[1] == "serve":
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    server = TCPStore(host, port, None, True, wait_for_workers=False, master_listen_fd=listener.fileno())
    print(f"{host}:{port}", flush=True)
    sys.stdin.read()
else:
    store = FileStore(sys.argv[2], 2)
    store.set_timeout(timedelta(seconds=60))
    assert store.get("from go") == b"\0\xff"
    assert not store.check(["deleted by go"])
    store.delete_key("from go")
    store.set("from python", "hello")
    for _ in range(2000):
        store.add("count", 1)
    del store
