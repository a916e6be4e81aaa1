"""PyTorch's TCPStore client against `serialize store serve`."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=30)
SHORT = timedelta(milliseconds=100)


@pytest.fixture
def connect():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([os.environ["SERIALIZE"], "store", "serve", "--listen", f"127.0.0.1:{port}"]) as server:
        yield lambda world_size=None: dist.TCPStore("127.0.0.1", port, world_size, False, TIMEOUT)
        server.kill()


def test_values(connect):
    store = connect(world_size=2)
    for value in (b"", bytes(range(256)), os.urandom(8 << 20)):
        store.set("k", value)
        assert store.get("k") == value
    store.multi_set(["a", "b"], ["4", "x"])
    store.append("a", "1")
    assert store.add("a", 1) == 42
    assert store.multi_get(["b", "a"]) == [b"x", b"42"]
    assert [store.delete_key("k"), store.delete_key("k"), store.check(["k"])] == [True, False, False]
    assert sorted(store.list_keys()) == ["a", "b"]
    assert store.num_keys() == 3  # with the count of workers


def test_compare_set(connect):
    store = connect()
    assert store.compare_set("k", "old", "new") == b"old"
    assert not store.check(["k"])
    assert [store.compare_set("k", *pair) for pair in (("", "a"), ("", "b"), ("a", "c"))] == [b"a", b"a", b"c"]


def test_timed_out_wait_leaves_no_reply_behind(connect):
    store = connect()
    with pytest.raises(dist.DistStoreError):
        store.wait(["k"], SHORT)
    assert [connect().add("k", 7), store.add("k", 1)] == [7, 8]


def test_each_push_wakes_one_pop(connect):
    store = connect()
    with ThreadPoolExecutor(2) as pool:
        pops = [pool.submit(connect().queue_pop, "q") for _ in range(2)]
        time.sleep(0.5)
        store.queue_push("q", "a")
        store.queue_push("q", "b")
        assert sorted(pop.result() for pop in pops) == [b"a", b"b"]
    assert store.queue_len("q") == 0


def test_barrier(connect):
    with pytest.raises(dist.DistStoreError):
        connect().barrier("alone", 2, SHORT)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: connect().barrier("all", 3), range(3)))
    assert connect().get("all") == b"3"


def test_gloo_ranks_meet(connect, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(rank):
        x = torch.full((2,), rank + 1.0)
        dist.ProcessGroupGloo(connect(), rank, 2, TIMEOUT).allreduce([x]).wait()
        return x.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [[3.0, 3.0]] * 2
