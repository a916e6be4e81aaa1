"""Other ways to start a job: restarts, spawning, several machines, and mpirun."""

import os
import shutil
import subprocess
import sys

import faulty
import healthy
import pytest
from watching import ENVIRONMENT, SERIALIZE, Watcher, forked, free_port, torchrun, watch


def script(tmp_path, text):
    path = tmp_path / "train.py"
    path.write_text("import os, sys, time, torch, torch.distributed as dist\n" + text)
    return path


RESTARTED = """
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=size)
dist.all_reduce(torch.ones(1))
if attempt == 0 and rank == 1:
    {}
dist.all_reduce(torch.ones(1))
print("finished")
dist.destroy_process_group()
time.sleep(0.3)
"""


@pytest.mark.parametrize(
    ("mistake", "code", "verdict", "says"),
    [("raise OSError", 0, "safe", "crashed with OSError"), ("dist.barrier()", 1, "mismatch", "were ended")],
)
def test_restart(tmp_path, mistake, code, verdict, says):
    job = watch(tmp_path, torchrun(script(tmp_path, RESTARTED.format(mistake)), "--max-restarts", 1))
    assert (job.code, job.report["verdict"], job.out.count("finished")) == (code, verdict, 2), job.err
    assert says in job.text


SPAWNED = """
def train(rank, path):
    for turn in range(2):  # the process joins two jobs, one after the other
        dist.init_process_group("gloo", init_method=f"file://{path}{turn}", rank=rank, world_size=2)
        dist.all_reduce(torch.ones(2), dist.ReduceOp.MAX if turn * rank * int(sys.argv[1]) else dist.ReduceOp.SUM)
        dist.barrier()
        dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (os.path.abspath("store"),), nprocs=2)
"""


@pytest.mark.parametrize("wrong", [0, 1])
def test_spawn(tmp_path, wrong):
    job = watch(tmp_path, [sys.executable, script(tmp_path, SPAWNED), wrong])
    assert (job.code, job.codes, job.report["collectives"]) == (wrong, ["members-differ"] * wrong, 8), job.err


def test_two_machines_under_torchrun(tmp_path):
    path = script(tmp_path, 'dist.init_process_group("gloo")\ndist.recv(torch.ones(1), (dist.get_rank() + 1) % 4)\n')
    port = free_port()
    watchers = [
        Watcher(tmp_path, torchrun(path, "--nnodes", 2, "--node-rank", node, port=port), "--record", tmp_path / "all")
        for node in range(2)
    ]
    jobs = [watcher.result() for watcher in watchers]
    assert [(job.code, job.codes, job.suspects) for job in jobs] == [(1, ["hang-cycle"], [0, 1, 2, 3])] * 2
    assert sorted("train.py:3 " in job.err for job in jobs) == [False, True]


@pytest.mark.parametrize(("scenario", "code"), [(healthy.every_kind_of_call, 0), (faulty.raises, 9)])
def test_a_watcher_for_each_rank(tmp_path, scenario, code):
    meeting = {"MEET_AT": str(tmp_path / "store")}
    watchers = [Watcher(tmp_path, forked(scenario), "--record", "all", HERE=str(rank), **meeting) for rank in range(2)]
    for job in [watcher.result() for watcher in watchers]:
        assert (job.code, job.report["ranks"], job.suspects) == (code, 2, [1] if code else []), job.err


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="needs mpirun")
def test_mpirun(tmp_path):
    path = script(tmp_path, """
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
dist.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=rank, world_size=2)
dist.send(torch.ones(1), 1 - rank)
""")  # fmt: skip
    mpirun = ["mpirun", "--oversubscribe", "-n", "2", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
    done = subprocess.run(
        [*mpirun, SERIALIZE, "watch", "--record", "all", "--", sys.executable, path],
        cwd=tmp_path, env={**os.environ, **ENVIRONMENT}, capture_output=True, text=True, timeout=120, check=False,
    )  # fmt: skip
    assert done.returncode == 1 and done.stderr.count("serialize: deadlock") == 2, done.stderr


def test_a_pytorch_that_cannot_be_hooked(tmp_path):
    path = script(tmp_path, """
del torch._C._dispatch_keyset_full_after
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(1))
print("finished")
""")  # fmt: skip
    job = watch(tmp_path, [sys.executable, path])
    assert (job.code, job.codes, job.out) == (0, ["recording-stopped"], "finished\n"), job.err
    assert "cannot be hooked" in job.err


def test_what_was_not_seen(tmp_path):
    path = script(tmp_path, """
import contextlib, types
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(1))
sys.modules["cupy.cuda.nccl"] = types.ModuleType("nccl")
with contextlib.suppress(Exception):  # this build has no CUDA
    torch.cuda.CUDAGraph.replay(None)
""")  # fmt: skip
    job = watch(tmp_path, [sys.executable, path])
    assert "direct NCCL calls and replays of CUDA graphs, which were not seen" in job.err


def test_a_process_that_never_communicates_is_left_alone(tmp_path):
    path = script(tmp_path, 'print([name for name in sys.modules if name.startswith("lockstep_recorder.")])')
    assert watch(tmp_path, [sys.executable, path]).out == "['lockstep_recorder.pytorch']\n"
