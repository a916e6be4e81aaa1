"""The installed package cures real gloo jobs, and leaves their results alone."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from fx_jobs import C10D, CAPTURES, firsts, in_turn, inputs, swapped, total
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged", "fx_jobs"]


def test_a_swap_gives_wrong_sums_without_lockstep(job):
    assert job(lambda rank: firsts(swapped(rank)(*inputs(rank)))) == [[402, 204], [204, 402]]


@pytest.mark.parametrize("how", ["make_fx", "export", "compile"])
def test_swaps_within_and_across_groups_are_cured(job, ordered, how):
    def main(rank):
        pairs = ("0", "0"), (dist.new_group().group_name, dist.new_group().group_name)
        return [firsts(ordered(how, swapped(rank, groups), *inputs(rank))(*inputs(rank))) for groups in pairs]

    assert job(main) == [[[6, 600]] * 2] * 2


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


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_backward_pass_follows(job, backend):
    def main(rank):
        a, b = (x.requires_grad_() for x in inputs(rank))
        x, y = torch.compile(swapped(rank), backend="lockstep", options={"backend": backend})(a, b)
        (x + 7 * y).sum().backward()
        return firsts([a.grad, b.grad])

    assert job(main) == [[4, 28]] * 2
