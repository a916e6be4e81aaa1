"""`serialize verify` on the Flight Recorder dumps of real gloo jobs."""

import json
import multiprocessing
import os
import subprocess
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

WORLD = 3
PAIRS = [[0, 1], [1, 2], [0, 2]]
MEMBERS = [f"--group={name}={a},{b}" for name, (a, b) in enumerate(PAIRS, 1)]


def healthy(rank, pairs):
    for step in range(12):  # more than the ring holds, and more on some ranks
        if rank < 2:
            dist.all_reduce(torch.ones(4), group=pairs[0])
        dist.broadcast(torch.ones(step + 1), src=0)
    dist.barrier()


def times_out_on_roots(rank, pairs):
    hasty = dist.new_group(timeout=timedelta(seconds=5))
    with pytest.raises(RuntimeError):
        dist.broadcast(torch.ones(4), src=(rank + 1) % WORLD, group=hasty)


def skips_a_step(rank, pairs):
    if rank != 2:
        return dist.all_reduce(torch.ones(8), async_op=True)


def waits_in_a_circle(rank, pairs):
    return dist.all_reduce(torch.ones(8), group=pairs[rank], async_op=True)


def swaps_equal_sizes(rank, pairs):
    def weights():
        dist.all_reduce(torch.ones(8))

    def biases():
        dist.all_reduce(torch.zeros(8))

    for step in (biases, weights) if rank == 1 else (weights, biases):
        step()


def run_rank(rank, job, folder):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="8")
    store = dist.FileStore(str(folder / "store"), -1)
    store.set_timeout(timedelta(seconds=60))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=WORLD)
    pairs = [dist.new_group(ranks) for ranks in PAIRS]
    dist.barrier()
    stuck = job(rank, pairs)
    time.sleep(0.5)  # gloo retires an entry just after its caller wakes
    c10d = torch._C._distributed_c10d
    (folder / "pickle" / f"trace_{rank}").write_bytes(c10d._dump_fr_trace())
    (folder / "json" / f"trace_{rank}.json").write_bytes(c10d._dump_fr_trace_json())
    hung = stuck is None or not stuck.is_completed()
    store.set(f"dumped{rank}", "")
    store.wait([f"dumped{peer}" for peer in range(WORLD)])
    os._exit(0 if hung else 1)  # a clean exit would wait for the stuck collective


def record(job, folder):
    for form in "pickle", "json":
        (folder / form).mkdir()
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=run_rank, args=(rank, job, folder), daemon=True) for rank in range(WORLD)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * WORLD


def verify(folder, *flags):
    command = [os.environ["SERIALIZE"], "verify", folder, "--json", *flags]
    report = json.loads(subprocess.run(command, capture_output=True, timeout=60, check=False).stdout)
    return report["verdict"], "\n".join(finding["message"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("job", "from_pickle", "from_json", "words"),
    [
        (healthy, "safe", "safe", []),
        (times_out_on_roots, "unknown", "unknown", ["may have timed out", "in times_out_on_roots"]),
        (skips_a_step, "mismatch", "mismatch", ["rank 2", "test_dumps.py:", "in skips_a_step"]),
        (waits_in_a_circle, "deadlock", "deadlock", ["rank 0", "rank 1", "rank 2", "in waits_in_a_circle"]),
        (swaps_equal_sizes, "mismatch", "safe", ["rank 1", "in weights", "in biases"]),
    ],
)
def test_diagnosis(tmp_path, job, from_pickle, from_json, words):
    record(job, tmp_path)
    # Only this job uses every pair, and a group that no dump has cannot be given.
    members = MEMBERS if job is waits_in_a_circle else []
    assert verify(tmp_path / "json", *members)[0] == from_json
    verdict, findings = verify(tmp_path / "pickle", *members)
    assert verdict == from_pickle
    for word in words:
        assert word in findings

    cut = tmp_path / "pickle" / "trace_2"
    cut.write_bytes(cut.read_bytes()[:-40])
    verdict, findings = verify(tmp_path / "pickle")
    assert verdict != "safe"
    assert "trace_2" in findings
