"""Times an op's round trip on `serialize worker` and on tf.distribute.Server, from one client."""

import os
import re
import socket
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from measure import SERIALIZE, seconds

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import tensorflow as tf

ROUNDS = 15


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as s:
        return f"127.0.0.1:{s.getsockname()[1]}"


def round_trip(x: tf.Tensor) -> None:
    (x + x).numpy()


def chain(x: tf.Tensor) -> None:
    y = x
    for _ in range(100):
        y = y + x
    y.numpy()


def compare(name: str, work: Callable[[tf.Tensor], None], elements: int, repeats: int) -> None:
    """The servers take turns, so that a busy machine slows both alike."""
    times: dict[str, list[float]] = {"worker": [], "peer": []}
    for _ in range(ROUNDS):
        for job, samples in times.items():
            with tf.device(f"/job:{job}/replica:0/task:0/device:CPU:0"):
                x = tf.fill([elements], 1.0)
                samples.append(seconds(partial(work, x), repeats))
    ours, theirs = (statistics.median(samples) * 1e6 for samples in times.values())
    print(f"{name:28} worker {ours:8.0f} us   tf.distribute.Server {theirs:8.0f} us   ratio {ours / theirs:.2f}")


def main() -> None:
    if len(sys.argv) == 3:
        tf.distribute.Server({"worker": [sys.argv[1]], "peer": [sys.argv[2]]}, job_name="peer").join()
    command = [SERIALIZE, "worker", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        ours, theirs = re.search(r"grpc://(\S+)", worker.stdout.readline())[1], free_address()
        with subprocess.Popen([sys.executable, __file__, ours, theirs]) as peer:
            try:
                tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"worker": [ours], "peer": [theirs]}))
                compare("add and fetch, 16 B", round_trip, 4, 100)
                compare("add and fetch, 4 MiB", round_trip, 1 << 20, 5)
                compare("100 adds and a fetch, 16 B", chain, 4, 3)
            finally:
                worker.terminate()
                peer.kill()


if __name__ == "__main__":
    main()
