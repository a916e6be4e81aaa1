"""What the benchmarks share. Each times $SERIALIZE beside a peer, in one run."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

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


class Usage(NamedTuple):
    """A command's median time, by the clock and on all processors, and its peak memory in bytes."""

    seconds: float
    cpu: float
    peak: int

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s ({self.cpu:.3f} s of CPU) in {self.peak / 1e6:.0f} MB"


def usage(*command: object, runs: int = 5, status: int = 0) -> Usage:
    """Measures a command that must exit with a status. Its peak is at least this process's own."""
    times, cpus, peak = [], [], 0
    for _ in range(runs):
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            _, outcome, used = os.wait4(child.pid, 0)
        times.append(time.perf_counter() - start)
        if (code := os.waitstatus_to_exitcode(outcome)) != status:
            sys.exit(f"{command[:3]} exited with {code}, not {status}")
        cpus.append(used.ru_utime + used.ru_stime)
        peak = max(peak, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return Usage(statistics.median(times), statistics.median(cpus), peak)
