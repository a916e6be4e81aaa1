"""What the recorder does for NCCL, on a stand-in: gloo, with waits that return at once and a watchdog that counts."""

import sys

import pytest
from watching import watch

SCRIPT = """
import os, pickle, sys, time, torch, torch.distributed as dist
from torch._C import _distributed_c10d as native

works, blocking_wait = {}, dist.Work.wait
dist.Work.wait = lambda work: True
native.ProcessGroupGloo.uid = property(id)

def dump(*_):
    counts = {uid: (len(all_), sum(w.get_future().done() for w in all_)) for uid, all_ in works.items()}
    names = "last_enqueued_collective", "last_completed_collective"
    status = {str(uid): dict(zip(names, pair)) for uid, pair in counts.items()}
    return pickle.dumps({"pg_status": status})

native._dump_nccl_trace = dump

def launch(group, tensor, kind=dist.all_reduce):
    work = kind(*tensor, group=group, async_op=True)
    works.setdefault(id(group._get_backend(torch.device("cpu"))), []).append(work)
    work.wait()
    return work

def train(rank):
    import lockstep_recorder.pytorch.groups
    lockstep_recorder.pytorch.groups._HOST_BACKENDS.clear()
    dist.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=rank, world_size=2)
    world, other = dist.group.WORLD, dist.new_group()
    blocking_wait(launch(world, [torch.ones(1)]))
    if sys.argv[1] == "late":
        time.sleep(4 * rank)
        work = launch(world, [torch.ones(1)])
    elif sys.argv[1] == "groups":
        work = launch(other if rank else world, [torch.ones(1)])
    else:
        work = launch(world, [], dist.barrier) if rank else launch(world, [torch.ones(1)])
    blocking_wait(work)  # as .item() would
    dist.destroy_process_group()

torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


@pytest.mark.parametrize(
    ("case", "codes", "says"),
    [
        ("late", [], "rank 1 is late"),
        ("groups", ["hang-cycle"], "were ended"),
        pytest.param("kinds", ["members-differ"], "were ended", marks=pytest.mark.sample),
    ],
)
def test_a_host_that_runs_ahead(tmp_path, case, codes, says):
    (tmp_path / "train.py").write_text(SCRIPT)
    job = watch(tmp_path, [sys.executable, "train.py", case], "--stall", "2s")
    assert job.codes == codes and says in job.err, job.err
