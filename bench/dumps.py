"""Times `serialize verify` on Flight Recorder dumps beside PyTorch's analyser.

usage: SERIALIZE=bin/serialize python dumps.py [RANKS [ENTRIES [MOST_RANKS]]]

The dumps of 16,384 ranks take 7 GB of disk.
"""

import functools
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import SERIALIZE, usage

ANALYSER = "torch.distributed.flight_recorder.fr_trace"


def dumps(world: int, count: int) -> Iterator[bytes]:
    """Cycles through 8 neighbours, every 8th rank and the world. The last rank ends on a wrong size."""
    entries = [
        {
            "record_id": i,
            "pg_id": (i + 1) % 3,
            "process_group": None,
            "collective_seq_id": i // 3 + 1,
            "p2p_seq_id": 0,
            "op_id": i // 3 + 1,
            "profiling_name": "nccl:all_reduce",
            "is_p2p": False,
            "input_sizes": [[1024 + i % 7]],
            "input_dtypes": ["Float"],
            "output_sizes": [[1024 + i % 7]],
            "output_dtypes": ["Float"],
            "state": "completed",
            "retired": True,
            "timeout_ms": 600000,
            "time_created_ns": 10**18 + i,
            "frames": [],
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
        }
        for i in range(count)
    ]
    spell = functools.cache(lambda ranks: str(list(ranks)))
    for rank in range(world):
        block, lane = divmod(rank, 8)
        groups = [
            (str(1 + block), "tp", range(block * 8, block * 8 + 8)),
            (str(1 + world // 8 + lane), "dp", range(lane, world, 8)),
            ("0", "default_pg", range(world)),
        ]
        for i, entry in enumerate(entries):
            entry["process_group"] = groups[i % 3][:2]
        if rank == world - 1:
            entries[-1] |= {"input_sizes": [[1]], "output_sizes": [[1]]}
        config = {name: {"name": name, "desc": desc, "ranks": spell(ranks)} for name, desc, ranks in groups}
        yield pickle.dumps({"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}, protocol=2)


def ours(folder: Path, world: int, count: int) -> float:
    folder.mkdir()
    size = sum((folder / f"rank_{rank}").write_bytes(data) for rank, data in enumerate(dumps(world, count)))
    used = usage(SERIALIZE, "verify", folder, runs=5, status=1)  # it finds the mismatch
    print(f"{world} ranks, {size / 1e6:.0f} MB: verify {used}, which is {used.peak / size:.2f} times the files")
    return used.seconds


def compare(scratch: Path, world: int = 64, count: int = 2000, most: int = 0) -> None:
    if world % 8:
        sys.exit("RANKS must be a multiple of 8")
    small, large = ours(scratch / "small", world, count), ours(scratch / "large", 10 * world, count)
    print(f"ten times the ranks take {large / small:.1f} times as long")
    if most:
        ratio = ours(scratch / "largest", most, count) / large
        print(f"{most / (10 * world):.1f} times those ranks take {ratio:.1f} times as long")
    start_up = usage(sys.executable, "-c", f"import {ANALYSER}", runs=3)
    whole = usage(sys.executable, "-m", ANALYSER, scratch / "small", "--prefix", "rank_", runs=1)
    peer = whole.seconds - start_up.seconds
    print(f"PyTorch's analyser on {world} ranks, without start-up: {peer:.1f} s, {peer / small:.0f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare(Path(directory), *map(int, sys.argv[1:]))
