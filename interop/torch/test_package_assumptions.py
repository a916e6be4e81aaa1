"""What an order rests on besides the collectives that show in a graph: memory, layout, hidden calls and peers."""

import copy
import itertools

import pytest
import torch
from fx_jobs import C10D, firsts, in_turn, inputs, refusal, sums, total, warned
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged", "fx_jobs"]


def captured(me, how, step):
    import lockstep

    if how == "compile":
        return me.compile(step)
    copies = me.a.clone(), me.b.clone()
    if how == "export":
        module = type("Step", (torch.nn.Module,), {"forward": lambda _, a, b: step(a, b)})()
        return lockstep.torch.serialize(torch.export.export(module, copies).module(), group=me.group)
    return lockstep.torch.serialize(make_fx(step)(*copies), group=me.group)


def share_memory(me, how):
    def step(a, b):
        def change_b():
            return b.add_(total(b, me.name))

        return in_turn(me.rank, lambda: total(a, me.name), change_b)

    step, flat = captured(me, how, step), torch.cat([me.a, me.b])
    step(me.a, me.b)
    side_by_side = firsts(step(flat[:4], flat[4:]))
    return side_by_side, me.rank and refusal(step, flat[:4], flat[2:6])


@pytest.mark.parametrize("how", ["make_fx", "export", "compile"])
def test_inputs_may_not_come_to_share_memory_across_a_moved_write(pair, how):
    (unmoved, _), (moved, error) = pair(share_memory, how)
    assert (unmoved, moved) == ([3, 400], [3, 500])
    assert "share memory, which they did not when the graph was traced" in error


def share_what_is_only_read(me):
    step = captured(me, "make_fx", lambda a, b: sums(a, b, me.rank == 1, me.name))
    return firsts(step(me.a, me.a.view(4)))


def test_inputs_that_are_only_read_may_share_memory(pair):
    assert pair(share_what_is_only_read) == [[3, 3]] * 2


def reuse_a_guarded_module(me):
    import lockstep

    def step(a, b):
        return in_turn(me.rank, lambda: total(a, me.name), lambda: b.add_(total(b, me.name)))

    with warned() as found:
        module = lockstep.torch.serialize(copy.deepcopy(captured(me, "make_fx", step)), group=me.group)
    steps = torch.compile(module, backend="eager", fullgraph=True), make_fx(module, tracing_mode="fake")(*inputs(0))
    return [firsts(step(*inputs(me.rank)))[0] for step in steps], found


def test_a_guarded_module_can_be_copied_ordered_and_traced_again(pair):
    assert pair(reuse_a_guarded_module) == [([3, 3], [])] * 2


BUCKETS = {
    "cat": lambda parts: torch.cat(parts),
    "scaled": lambda parts: (torch.stack(parts) / 2).view(-1).double(),
    "flatten": torch._utils._flatten_dense_tensors,
}


def reduce_a_bucket(me, how, bucket):
    def step(a, b):
        return total(BUCKETS[bucket]([b, a] if me.rank else [a, b]), me.name)

    return refusal(lambda: captured(me, how, step)(me.a, me.b))


@pytest.mark.parametrize(("how", "bucket"), list(zip(["export", "compile", "make_fx"], BUCKETS, strict=True)))
def test_a_bucket_whose_parts_are_in_another_order_is_a_mismatch(pair, how, bucket):
    assert [error.startswith("mismatch") for error in pair(reduce_a_bucket, how, bucket)] == [True, True]


def lay_out_by_rank(me):
    def step(a, b):
        turn = -1 if me.rank else 1
        joined = torch.cat([a, b][::turn])
        gathered = C10D.wait_tensor(C10D.all_gather_into_tensor(joined, 2, me.name))
        return gathered, total(joined.sum(), me.name), total(torch.cat([a, torch.zeros(4)][::turn]), me.name)

    return firsts(me.compile(step)(me.a, me.b))


def test_layouts_that_rightly_differ_by_rank_are_no_mismatch(pair):
    assert pair(lay_out_by_rank) == [[1, 1212, 1]] * 2


@torch.library.custom_op("assumptions::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


opaque.register_fake(torch.empty_like)


def call_a_custom_op(me, swapped, stray):
    def step(a, b):
        both = in_turn(stray and me.rank, lambda: opaque(a), lambda: sums(a, b, swapped and me.rank == 1, me.name))
        return both[1]

    return firsts(me.compile(step)(me.a, me.b))


def test_a_custom_op_is_refused_only_out_of_place_among_moved_collectives(pair):
    assert pair(call_a_custom_op, True, False) == pair(call_a_custom_op, False, True) == [[3, 300]] * 2
    for error in pair(call_a_custom_op, True, True):
        assert "also call assumptions::opaque on different sides of" in str(error)


def test_one_process_is_left_alone(job, lockstep):
    def step(a, b):
        twins = total(a * 2), total(a * 3)
        torch._dynamo.graph_break()
        return *twins, opaque(b)

    def main(rank):
        with warned() as found:
            module = lockstep.torch.serialize(make_fx(step)(*inputs(rank)))
            steps = module, torch.compile(step, backend="lockstep", options={"backend": "eager"})
            results = [firsts(step(*inputs(rank))) for step in steps]
        return results, found

    assert job(main, 1) == [([[2, 3, 101]] * 2, [])]


def test_a_lone_rank_orders_by_keys_and_dependencies_alone(lockstep):
    """Neither the written order nor the work that leads up to a collective may count."""
    chains = {
        "a": lambda a, b: total(a, "1"),
        "the same key in another group": lambda a, b: total(a, "0"),
        "b, twice": lambda a, b: total(total(b)),
    }
    orders, conditions = set(), set()
    for longer, names in zip(itertools.cycle(chains), itertools.permutations(chains)):

        def step(a, b, names=names, longer=longer):
            return [chains[name](*(x.sin().cos() if name == longer else x for x in (a, b))) for name in names]

        with warned() as found:
            module = lockstep.torch.serialize(make_fx(lambda a, b: step(a, b), tracing_mode="fake")(*inputs(0)))
        assert module.meta["lockstep_assumptions"] == found
        conditions.update(found)
        launches = module.graph.find_nodes(op="call_function", target=C10D.all_reduce.default)
        orders.add(tuple((node.args[2], source(node)) for node in launches))
    assert orders == {(("0", "a_1"), ("1", "a_1"), ("0", "b_1"), ("0", "b_1"))}
    (condition,) = conditions
    assert "safe only if every rank does so, and has the same collectives" in condition


def source(node):
    return node.name if node.op == "placeholder" else source(node.args[0])


def assumptions_after_agreeing(me):
    return captured(me, "make_fx", lambda a, b: sums(a, b, me.rank == 1, me.name)).meta["lockstep_assumptions"]


def test_ranks_that_agree_assume_nothing_of_each_other(pair):
    assert pair(assumptions_after_agreeing) == [[], []]
