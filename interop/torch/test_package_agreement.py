"""How the installed package matches collectives across ranks, and what it does when ranks cannot agree."""

import os
import signal
import socket
import subprocess

import pytest
import torch
import torch.distributed as dist
from fx_jobs import C10D, CAPTURES, firsts, in_turn, inputs, swapped, total
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged", "fx_jobs"]


def test_ranks_that_already_agree_are_left_alone(job, lockstep):
    def main(rank):
        module = make_fx(lambda a, b: (total(b.sin().cos()), total(total(a))))(*inputs(rank))
        code = module.code
        return lockstep.torch.serialize(module).code == code

    assert job(main) == [True, True]


@pytest.mark.parametrize("how", CAPTURES)
def test_ambiguity_is_refused_until_tagged(job, ordered, lockstep, how):
    tag = lockstep.torch.tag

    def main(rank):
        def tagged(name, x):
            with tag(name):
                return total(x)

        with pytest.raises(Exception, match=r"cannot be told apart(?s:.*)lockstep\.torch\.tag"):
            ordered(how, lambda a, b: (total(a * 2), total(a * 3)), *inputs(rank))(*inputs(rank))

        def step(a, b):
            return in_turn(rank, lambda: tagged("x", a * 2), lambda: tagged("y", a * 3))

        return firsts(ordered(how, step, *inputs(rank))(*inputs(rank)))

    assert job(main) == [[6, 9]] * 2


def test_names_that_count_up_are_not_trusted(job, lockstep):
    """Swapped ranks have identical code once inputs are numbered in the order of their use."""

    def main(rank):
        a, b = inputs(rank)
        with pytest.raises(lockstep.Error, match="cannot be told apart"):
            lockstep.torch.serialize(make_fx(lambda: swapped(rank)(a, b))())
        after_aot = aot_autograd(fw_compiler=lambda gm, _: lockstep.torch.serialize(gm))
        return torch.compile(swapped(rank), backend=after_aot)(a, b)

    assert ["cannot be told apart" in str(error) for error in job(main)] == [True, True]


def test_ddp_splits_the_graph_without_lending_names(job):
    class Model(torch.nn.Module):
        def __init__(self, rank):
            super().__init__()
            self.rank, self.first, self.last = rank, torch.nn.Linear(600, 600), torch.nn.Linear(600, 600)

        def forward(self, a, b):
            x, y = map(torch.sin, (b, a) if self.rank else (a, b))
            return self.last(self.first(a)) + total(x) + 2 * total(y)

    def main(rank):
        model = torch.nn.parallel.DistributedDataParallel(Model(rank), bucket_cap_mb=1)
        return torch.compile(model, backend="lockstep", options={"backend": "eager"})(*torch.ones(2, 600)).shape

    assert ["cannot be told apart" in str(error) for error in job(main)] == [True, True]


@pytest.mark.parametrize(
    "odd_one",
    [lambda a, b: a, lambda a, b: total(b), lambda a, b: total(a[:2]), lambda a, b: C10D.all_reduce(a, "max", "0")],
    ids=["missing", "input", "shape", "reduction"],
)
def test_a_mismatch_raises_on_every_rank(job, ordered, odd_one):
    errors = job(lambda rank: ordered("make_fx", odd_one if rank else lambda a, b: total(a), *inputs(rank)))
    assert [error.report.verdict for error in errors] == ["mismatch"] * 2
    assert "allreduce sum float32[4] of a" in str(errors[1])


def test_splits_that_a_peer_does_not_expect_are_a_mismatch(job, lockstep):
    def main(rank):
        def step(a, b):
            return C10D.wait_tensor(C10D.all_to_all_single(a.view(2, 2), [1, 1], [2, 0] if rank else [1, 1], "0"))

        return lockstep.torch.serialize(make_fx(step, tracing_mode="fake")(*inputs(rank)))

    for error in job(main):
        (finding,) = error.report.findings
        assert (finding.code, finding.evidence["sent"], finding.evidence["expected"]) == ("splits-differ", 4, 2)


def test_a_gather_and_a_scatter_are_ordered(job, ordered):
    def main(rank):
        def step(a, b):
            gathered = [torch.zeros(4) for _ in range(2)] if rank == 0 else None
            shares = [b + 1, b + 2] if rank == 1 else None
            return in_turn(rank, lambda: dist.gather(a, gathered, dst=0), lambda: dist.scatter(b, shares, src=1))

        graph = ordered("make_fx", step, *inputs(rank)).graph
        return [node.name for node in graph.nodes if node.name in ("gather_", "scatter_")]

    assert job(main) == [["gather_", "scatter_"]] * 2


def test_a_report_names_the_users_line(job, ordered):
    def main(rank):
        return ordered("compile", lambda a, b: total(b if rank else a))(*inputs(rank))

    assert ["fx_jobs.py:" in str(error) and "the graph of rank" not in str(error) for error in job(main)] == [True] * 2


def test_one_ranks_error_reaches_the_others(job, ordered):
    def main(rank):
        return ordered("make_fx", lambda a, b: (total(a), total(a if rank == 2 else b)), *inputs(rank))

    assert [str(error).startswith("rank 2: all_reduce") for error in job(main, 3)] == [True, True, False]


@pytest.mark.parametrize("late", [0, 1])
def test_a_late_rank_is_named_and_fails_too(job, lockstep, late):
    def main(rank):
        module = make_fx(swapped(rank), tracing_mode="fake")(*inputs(rank))
        if rank == late:
            dist.barrier()
        try:
            lockstep.torch.serialize(module, timeout=0.2)
        finally:
            if rank != late:
                dist.barrier()

    assert [f"waited 0.2 s for rank {late} " in str(error) for error in job(main)] == [True, True]


@pytest.mark.parametrize("how", ["make_fx", "export", "compile"])
def test_a_dict_is_matched_by_its_keys(job, lockstep, how):
    class Step(torch.nn.Module):
        def forward(self, grads):
            return {name: total(grad) for name, grad in grads.items()}

    def main(rank):
        # Export spells both of these w_x, and numbers the second.
        grads = dict(sorted(zip(["w.x", "w_x"], inputs(rank), strict=True), reverse=rank == 1))
        if how == "compile":
            step = torch.compile(Step(), backend="lockstep", options={"backend": "eager"})
        elif how == "export":
            step = lockstep.torch.serialize(torch.export.export(Step(), (grads,)).module())
        else:
            step = lockstep.torch.serialize(make_fx(lambda g: Step()(g), tracing_mode="fake")(grads))
        sums = step(grads)
        return firsts([sums["w.x"], sums["w_x"]])

    assert job(main) == [[3, 300]] * 2


def test_a_place_among_keys_that_are_objects_is_no_name(job, ordered):
    def main(rank):
        keys = dict.fromkeys(inputs(rank)[:: -1 if rank else 1])
        return firsts(ordered("compile", lambda keys: [total(x) for x in keys])(keys))

    assert ["cannot be told apart" in str(error) for error in job(main)] == [True, True]


def test_ctrl_c_ends_the_wait_on_every_rank(job, lockstep):
    def main(rank):
        module = make_fx(swapped(rank), tracing_mode="fake")(*inputs(rank))
        if rank == 1:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            lockstep.torch._board.time.sleep = lambda _: signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                lockstep.torch.serialize(module)
        elif rank == 0:
            lockstep.torch.serialize(module)

    assert str(job(main, 3)[0]) == "rank 1: KeyboardInterrupt"


def test_a_store_that_dies(job, lockstep):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([os.environ["SERIALIZE"], "store", "serve", "--listen", f"127.0.0.1:{port}"]) as server:

        def main(rank):
            module = make_fx(swapped(rank), tracing_mode="fake")(*inputs(rank))
            dist.barrier()
            if rank:
                return lockstep.torch.serialize(module)
            return os.kill(server.pid, signal.SIGKILL)

        try:
            _, error = job(main, store=lambda: dist.TCPStore("127.0.0.1", port, is_master=False))
        finally:
            server.kill()
    assert str(error).startswith("rank 1 lost the process group's store")
