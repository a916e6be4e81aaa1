"""The installed package on fx graphs, which run as real gloo jobs."""

import multiprocessing
import os
import traceback

os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged"]

C10D = torch.ops._c10d_functional
CAPTURES = ["make_fx", "make_fx real", "export", "compile"]


@pytest.fixture
def job(lockstep, tmp_path):
    """Runs main(rank) in a forked process for each rank, and returns what each returns or lockstep raises."""
    context = multiprocessing.get_context("fork")

    def rank_main(main, rank, size, results):
        dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), -1), rank=rank, world_size=size)
        try:
            result = main(rank)
        except Exception as error:
            result = getattr(error, "inner_exception", error)
            if not isinstance(result, lockstep.Error):
                result = AssertionError(traceback.format_exc())
        results.put((rank, result))
        context.Event().wait()  # a peer may still be using the connection

    def run(main, size=2):
        results, found = context.Queue(), {}
        ranks = [context.Process(target=rank_main, args=(main, rank, size, results)) for rank in range(size)]
        for process in ranks:
            process.start()
        try:
            while len(found) < size:
                rank, found[rank] = results.get(timeout=90)
                if isinstance(found[rank], AssertionError):
                    raise found[rank]
        finally:
            for process in ranks:
                process.kill()
                process.join()
        return [found[rank] for rank in range(size)]

    return run


@pytest.fixture
def ordered(lockstep):
    """Captures step(a, b), serializes it, and returns something to call in its place."""

    def capture(how, step, *inputs):
        if how == "compile":
            return torch.compile(step, backend="lockstep", options={"backend": "eager"}, fullgraph=True)
        copies = [x.clone() for x in inputs]
        if how == "export":
            module = type("Step", (torch.nn.Module,), {"forward": lambda _, a, b: step(a, b)})()
            return lockstep.torch.serialize(torch.export.export(module, tuple(copies)).module())
        return lockstep.torch.serialize(make_fx(step, tracing_mode="real" if "real" in how else "fake")(*copies))

    return capture


def total(x, group="0"):
    return C10D.wait_tensor(C10D.all_reduce(x, "sum", group))


def inputs(rank):
    return torch.full((4,), rank + 1.0), torch.full((4,), 100 * (rank + 1.0))


def in_turn(rank, first, second):
    """Returns both results, which odd ranks compute in the other order."""
    return (second(), first())[::-1] if rank % 2 else (first(), second())


def swapped(rank, groups=("0", "0")):
    return lambda a, b: in_turn(rank, lambda: total(a * 2, groups[0]), lambda: total(b * 2, groups[1]))


def firsts(tensors):
    return [t.flatten()[0].item() for t in tensors]


def test_a_swap_gives_wrong_sums_without_lockstep(job):
    assert job(lambda rank: firsts(swapped(rank)(*inputs(rank)))) == [[402, 204], [204, 402]]


@pytest.mark.parametrize("how", ["make_fx", "export", "compile"])
def test_swaps_within_and_across_groups_are_cured(job, ordered, how):
    def main(rank):
        pairs = ("0", "0"), (dist.new_group().group_name, dist.new_group().group_name)
        return [firsts(ordered(how, swapped(rank, groups), *inputs(rank))(*inputs(rank))) for groups in pairs]

    assert job(main) == [[[6, 600]] * 2] * 2


def test_readme_line_with_inductor(job, readme):
    def main(rank):
        # Products are library calls, which spares Inductor a slow run of the C++ compiler.
        names = {"torch": torch, "model": lambda a, b: in_turn(rank, lambda: total(a @ a), lambda: total(b @ b))}
        exec(readme("torch"), names)
        sums = names["model"](*(x.view(2, 2) for x in inputs(rank)))
        return firsts(sums), sum(torch._dynamo.utils.counters["inductor"].values()) > 0

    assert job(main) == [([10, 100_000], True)] * 2


@pytest.mark.parametrize("how", ["export", "compile"])
def test_in_place_collectives(job, ordered, how):
    def main(rank):
        def step(a, b):
            view = a.view(2, 2)
            before = view * 1
            in_turn(rank, lambda: dist.all_reduce(a), lambda: dist.all_reduce(b, dist.ReduceOp.MAX))
            return before, view * 1, b * 1

        return firsts(ordered(how, step, *inputs(rank))(*inputs(rank)))

    assert job(main) == [[1, 3, 200], [2, 3, 200]]


def test_in_place_collectives_as_make_fx_records_them(job, ordered):
    def main(rank):
        def step(a, b):
            in_turn(rank, lambda: dist.all_reduce(a), lambda: dist.all_reduce(b, dist.ReduceOp.MAX))

        a, b = inputs(rank)
        ordered("make_fx", step, a, b)(a, b)
        dist.barrier()  # make_fx does not record the waits
        return firsts([a, b])

    assert job(main) == [[3, 200]] * 2


WRITES = {
    "view": lambda x: x.view(-1).add_(20),
    "setitem": lambda x: x.reshape(2, 2).__setitem__(0, 7),
    "no-op aliases": lambda x: F.dropout(x.contiguous().to(torch.float32), training=False).mul_(3),
    "out": lambda x: torch.add(x, 5, out=x),
    "inplace argument": lambda x: F.hardtanh(x, 500, 600, True),
    "foreach": lambda x: torch._foreach_add_([x], 9),
    "random": lambda x: x.uniform_(),
}


@pytest.mark.parametrize("how", CAPTURES)
def test_effects_keep_their_order(job, ordered, how):
    """Rank 1 must delay its sum of b past a's, and with it whatever is ordered after that."""

    def main(rank):
        def program(write, swap):
            def step(a, b):
                def from_b():
                    y = b * 1
                    summed = total(y)
                    write(y)
                    return summed, y * 1, torch.rand_like(summed)

                if swap:
                    of_b, noise, of_a = from_b(), torch.rand(4), total(a)
                else:
                    of_a, of_b, noise = total(a), from_b(), torch.rand(4)
                return of_a, *of_b, noise

            return step

        wrong = []
        for name, write in WRITES.items():
            torch._dynamo.reset()
            step = ordered(how, program(write, swap=rank == 1), *inputs(rank))
            results = []
            for f in step, program(write, swap=False):
                torch.manual_seed(0)
                results.append(firsts(f(*inputs(rank))))
            if results[0] != results[1]:
                wrong.append((name, *results))
        return wrong

    assert job(main) == [[], []]


@pytest.mark.parametrize("how", ["make_fx", "compile"])
def test_an_order_that_effects_force_is_refused(job, ordered, lockstep, how):
    def main(rank):
        def step(a, b):
            x, y = (b, a) if rank else (a, b)
            noise = torch.rand_like(total(x))
            return noise, total(y + torch.rand(4))

        return ordered(how, step, *inputs(rank))(*inputs(rank))

    for error in job(main):
        assert isinstance(error, lockstep.UnsafeError)
        assert error.report.verdict == "deadlock"
        assert "random ops" in str(error)


def test_nothing_crosses_a_change_of_mode(job, ordered):
    def main(rank):
        def step(a, b):
            if not rank:
                return total(a), total(b) * 1
            with torch.no_grad():
                late = total(b) * 1
            return total(a), late

        a, b = inputs(rank)
        results = ordered("compile", step)(a, b.requires_grad_())
        return firsts(results), results[1].requires_grad

    assert job(main)[1] == ([3, 300], False)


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


@pytest.mark.parametrize(
    "odd_one",
    [lambda a, b: a, lambda a, b: total(b), lambda a, b: total(a[:2]), lambda a, b: C10D.all_reduce(a, "max", "0")],
    ids=["missing", "input", "shape", "reduction"],
)
def test_a_mismatch_raises_on_every_rank(job, ordered, odd_one):
    errors = job(lambda rank: ordered("make_fx", odd_one if rank else lambda a, b: total(a), *inputs(rank)))
    assert [error.report.verdict for error in errors] == ["mismatch"] * 2
    assert "allreduce sum float32[4] of a" in str(errors[1])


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


def test_a_cycle_over_three_groups(job, ordered):
    def main(rank):
        groups = [dist.new_group([i, (i + 1) % 3]) for i in range(3)]
        mine = groups[rank].group_name, groups[rank - 1].group_name
        return firsts(ordered("make_fx", lambda a, b: [total(a, g) for g in mine], *inputs(rank))(*inputs(rank)))

    assert job(main, 3) == [[3, 4], [5, 3], [4, 5]]


def test_other_collectives_in_a_group_that_agrees_by_itself(job, lockstep):
    def main(rank):
        group = dist.new_group([1, 2])
        if rank == 0:
            return None
        name = group.group_name
        calls = [
            lambda a: C10D.all_gather_into_tensor(a, 2, name),
            lambda a: C10D.reduce_scatter_tensor(a, "sum", 2, name),
            lambda a: C10D.all_to_all_single(a[: 2 * rank], [1, 2], [rank] * 2, name),
            lambda a: C10D.broadcast(a, 1, name),
            lambda a: C10D.all_reduce_coalesced([a, a + 1], "max", name)[1],
        ]

        def step(a, b):
            results = {i: C10D.wait_tensor(calls[i](a)) for i in sorted(range(len(calls)), reverse=rank == 2)}
            return [results[i] for i in range(len(calls))]

        module = lockstep.torch.serialize(make_fx(step, tracing_mode="fake")(*inputs(rank)), group=group)
        return firsts(module(*inputs(rank)))

    assert job(main, 3) == [None, [2, 5, 2, 3, 4], [2, 5, 2, 3, 4]]


@pytest.mark.parametrize("batched", [False, True])
def test_ranks_that_both_receive_first(job, lockstep, batched):
    def main(rank):
        group = dist.new_group([1, 2])
        if rank == 0:
            return None
        peer, name = 2 - rank, group.group_name

        def step(a, b):
            if batched:
                done = C10D.batch_p2p_ops(["irecv", "isend"], [peer] * 2, [0, 0], [b, a], name)
                return [C10D.wait_tensor(t) for t in done][:1]
            received = C10D.wait_tensor(C10D.irecv(b, peer, 0, name))
            C10D.wait_tensor(C10D.isend(a, peer, 0, name))
            return [received]

        module = lockstep.torch.serialize(make_fx(step, tracing_mode="fake")(*inputs(rank)), group=group)
        return firsts(module(*inputs(rank)))

    assert job(main, 3) == [None, [3], [2]]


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


def test_graphs_without_collectives_do_not_meet(job, ordered):
    assert job(lambda rank: rank and firsts(ordered("compile", lambda a, b: [a + b])(*inputs(rank)))) == [0, [202]]


def test_collectives_that_cannot_be_seen_or_moved(job, ordered):
    def main(rank):
        from torch.distributed.tensor import DTensor, Partial, Replicate, init_device_mesh

        partial = DTensor.from_local(inputs(rank)[0], init_device_mesh("cpu", (2,)), [Partial()])
        with pytest.warns(UserWarning, match="DTensor"):
            ordered("compile", lambda x: x.redistribute(placements=[Replicate()]))(partial)
        branch = ordered("compile", lambda a, b: torch.cond(b.sum() > 0, total, torch.sin, (a,)))
        return branch(*inputs(rank))

    assert ["holds collectives" in str(error) for error in job(main)] == [True, True]


def test_a_block_that_export_outlines_is_named(ordered, lockstep):
    with pytest.raises(lockstep.Error, match="no_grad"):
        ordered("export", torch.no_grad()(lambda a, b: total(a)), *inputs(0))


def test_a_collective_that_breaks_the_graph_draws_a_warning(job, lockstep):
    def main(rank):
        for call in lambda x: dist.broadcast(x, 0), lambda x: dist.all_reduce(x, async_op=True).wait():
            torch._dynamo.reset()
            step = torch.compile(lambda x, call: call(x * 2), backend="lockstep", options={"backend": "eager"})
            with pytest.warns(lockstep.LockstepWarning, match=r"test_package\.py:\d+, which run eagerly"):
                step(torch.ones(4), call)

    assert job(main) == [None, None]


def test_without_a_process_group_ranks_sort_by_key(lockstep):
    def operands(rank):
        module = make_fx(lambda a, b: in_turn(rank, lambda: total(a), lambda: total(b)), tracing_mode="fake")(
            *inputs(0)
        )
        with pytest.warns(lockstep.LockstepWarning, match="planned alone"):
            lockstep.torch.serialize(module)
        return [node.args[0].name for node in module.graph.nodes if node.target is C10D.all_reduce.default]

    assert operands(0) == operands(1) == ["a_1", "b_1"]
