"""What the benchmarks share. Each times $SERIALIZE beside a peer, in one run."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable

SERIALIZE = os.environ["SERIALIZE"]


def output(*command: object) -> str:
    """Runs a command that must succeed, and returns what it prints."""
    return subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, check=True, timeout=900
    ).stdout


def seconds(work: Callable[[], object], runs: int = 5) -> float:
    """Returns the median time of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        _kept = work()  # freeing it is not timed
        times.append(time.perf_counter() - start)
    return statistics.median(times)
