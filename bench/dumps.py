"""Times `serialize verify` on Flight Recorder dumps beside PyTorch's analyser.

usage: SERIALIZE=bin/serialize python dumps.py [RANKS [ENTRIES]]
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ANALYSER = "torch.distributed.flight_recorder.fr_trace"


def dump(rank: int, world: int, count: int) -> bytes:
    """Cycles through 8 neighbours, every 8th rank and the world. The last rank ends on a wrong size."""
    block, lane = divmod(rank, 8)
    groups = [
        (str(1 + block), "tp", range(block * 8, block * 8 + 8)),
        (str(1 + world // 8 + lane), "dp", range(lane, world, 8)),
        ("0", "default_pg", range(world)),
    ]
    entries = []
    for i in range(count):
        size = 1024 + i % 7 + ((rank, i) == (world - 1, count - 1))
        entries.append(
            {
                "record_id": i,
                "pg_id": (i + 1) % 3,
                "process_group": groups[i % 3][:2],
                "collective_seq_id": i // 3 + 1,
                "p2p_seq_id": 0,
                "op_id": i // 3 + 1,
                "profiling_name": "nccl:all_reduce",
                "is_p2p": False,
                "input_sizes": [[size]],
                "input_dtypes": ["Float"],
                "output_sizes": [[size]],
                "output_dtypes": ["Float"],
                "state": "completed",
                "retired": True,
                "timeout_ms": 600000,
                "time_created_ns": 10**18 + i,
                "frames": [],
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": None,
            }
        )
    config = {name: {"name": name, "desc": desc, "ranks": str(list(ranks))} for name, desc, ranks in groups}
    return pickle.dumps({"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}, protocol=2)


def measure(*command: str | Path, runs: int, status: int = 0) -> tuple[float, int]:
    """Returns a command's median seconds, and its peak memory in bytes."""
    times, peak = [], 0
    for _ in range(runs):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            _, outcome, usage = os.wait4(child.pid, 0)
        times.append(time.perf_counter() - start)
        if (code := os.waitstatus_to_exitcode(outcome)) != status:
            sys.exit(f"{command} exited with {code}, not {status}")
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return statistics.median(times), peak


def ours(folder: Path, world: int, count: int) -> float:
    folder.mkdir()
    size = sum((folder / f"rank_{rank}").write_bytes(dump(rank, world, count)) for rank in range(world))
    seconds, peak = measure(os.environ["SERIALIZE"], "verify", folder, runs=5, status=1)  # it finds the mismatch
    print(f"{world} ranks, {size / 1e6:.0f} MB: verify {seconds:.3f} s, peak memory {peak / size:.1f} times the files")
    return seconds


def compare(scratch: Path, world: int = 64, count: int = 2000) -> None:
    if world % 8:
        sys.exit("RANKS must be a multiple of 8")
    small, large = ours(scratch / "small", world, count), ours(scratch / "large", 10 * world, count)
    print(f"ten times the ranks take {large / small:.1f} times as long")
    start_up, _ = measure(sys.executable, "-c", f"import {ANALYSER}", runs=3)
    whole, _ = measure(sys.executable, "-m", ANALYSER, scratch / "small", "--prefix", "rank_", runs=1)
    peer = whole - start_up
    print(f"PyTorch's analyser on {world} ranks, without start-up: {peer:.1f} s, {peer / small:.0f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare(Path(directory), *map(int, sys.argv[1:]))
