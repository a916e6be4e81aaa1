"""Each rank picks among a function's compiled versions, compiles one, or gives up compiling, by itself."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from fx_jobs import firsts, refusal, sums, total, warned
from torch.utils.flop_counter import FlopCounterMode

pytest_plugins = ["packaged", "fx_jobs"]

RIGHT = [3, 300]


def labelled(a, b, flip, group, label):
    """Dynamo compiles a version for each label."""
    return *sums(a, b, flip, group), torch.ones(len(label))


def either(a, b, second, group):
    return total(b if second else a, group)


def recompile_alone(me, through_serialize):
    def own_backend(module, _):
        import lockstep

        return lockstep.torch.serialize(module, group=me.group, timeout=30).forward

    step = torch.compile(sums, backend=own_backend) if through_serialize else me.compile(sums)
    found = [firsts(step(me.a, me.b, flip, me.name)) for flip in (False, me.rank == 1)]
    if me.rank:
        torch.compiler.reset()
    return [*found, firsts(step(me.a, me.b, me.rank == 1, me.name))]


@pytest.mark.parametrize("through_serialize", [False, True])
def test_a_rank_that_recompiles_alone_takes_the_agreed_order(pair, through_serialize):
    assert pair(recompile_alone, through_serialize) == [[RIGHT] * 3] * 2


def new_sizes_after_a_move(me):
    import lockstep

    step = torch.compile(sums, backend="lockstep", options=me.options(), dynamic=False)
    step(me.a, me.b, me.rank == 1, me.name)
    with mock.patch.object(lockstep._binary, "_run", side_effect=AssertionError):
        return firsts(step(me.a[:2], me.b[:2], me.rank == 1, me.name))


def test_new_sizes_take_the_agreed_order_without_the_binary(pair):
    assert pair(new_sizes_after_a_move) == [RIGHT] * 2


def new_sizes_for_a_chain(me):
    def step(a, b, count):
        first, second = sums(a, b, me.rank == 1, me.name)
        return total(first[:count], me.name), second

    step = torch.compile(step, backend="lockstep", options=me.options(), dynamic=False)
    return [firsts(step(me.a, me.b, count)) for count in (4, 2)]


def test_new_sizes_may_be_what_tells_two_collectives_apart(pair):
    assert pair(new_sizes_for_a_chain) == [[[6, 300]] * 2] * 2


def uneven_last_batch(me):
    step = me.compile(lambda x: total(x.sum(0), me.name))
    return firsts(step(torch.ones(rows, 4)) for rows in (8, 8 - 3 * me.rank))


def test_a_batch_may_shrink_on_one_rank(pair):
    assert pair(uneven_last_batch) == [[16, 13]] * 2


def new_sizes(me, together):
    options = me.options()
    step = torch.compile(either, backend="lockstep", options=options)
    step(me.a, me.b, False, me.name)
    if together:
        return firsts([step(me.a[:3], me.b, False, me.name)])
    options["timeout"] = 0.2
    return me.rank and refusal(step, me.a[:3], me.b, False, me.name)


def test_a_collective_may_change_size_only_on_all_its_ranks(pair):
    assert pair(new_sizes, True) == [[3]] * 2
    assert "for the new sizes [[3]], and waited 0.2 s for rank 0" in pair(new_sizes, False)[1]


def new_collective_alone(me):
    options = me.options()
    step = torch.compile(either, backend="lockstep", options=options)
    step(me.a, me.b, False, me.name)
    options["timeout"] = 0.2
    return me.rank and refusal(step, me.a, me.b, True, me.name)


def test_new_collectives_on_one_rank_are_refused(pair):
    assert "waited 0.2 s for rank 0 to agree" in pair(new_collective_alone)[1]


def part_recompile(me, odd_one, own_group):
    solo = [dist.new_group([rank]) for rank in range(2)][me.rank].group_name

    def step(a, b, more):
        extra = more and me.rank == odd_one
        return total(a, me.name), total(b, solo if own_group else me.name) if extra else b

    step = me.compile(step)
    step(me.a, me.b, False)
    if own_group:
        return firsts(step(me.a, me.b, True)), firsts(me.compile(sums)(me.a, me.b, me.rank == 1, me.name))
    if me.rank != odd_one:
        return firsts(step(me.a, me.b, True))
    try:
        return refusal(step, me.a, me.b, True)
    finally:
        total(me.a, me.name)  # which its peer is waiting in


@pytest.mark.parametrize("odd_one", [0, 1])
def test_ranks_recompile_together_and_only_one_gains_a_collective(pair, odd_one):
    assert pair(part_recompile, odd_one, True) == [([3, 100], RIGHT), ([3, 200], RIGHT)]
    assert pair(part_recompile, odd_one, False)[odd_one].startswith("mismatch")


def forced_order(a, b, flip, group):
    x, y = (b, a) if flip else (a, b)
    return torch.rand_like(total(x, group)), total(y + torch.rand(4), group)


def branches_after_a_break(a, b, second, group):
    if (a * second).sum() > 0:
        return total(b, group)
    return total(a, group)


def pick_differently(me, function, launches, late):
    step = me.compile(function)
    for call in range(1100 if function is either else 2):  # once, more than the keys that the check goes through
        step(me.a, me.b, call % 3 == 0, me.name)
    if me.rank != late:
        step(me.a, me.b, False, me.name)
        return None
    total(me.a, me.name)  # which returns once its peer has begun the call
    try:
        return refusal(step, me.a, me.b, True, me.name)
    finally:
        for _ in range(launches - 1):
            total(me.a, me.name)


@pytest.mark.parametrize(
    ("function", "launches", "late", "theirs"),
    [
        (either, 1, 0, "rank 1 launches allreduce sum float32 of L['a']"),
        (forced_order, 2, 1, "rank 0 launches the same collectives in another order"),
        (branches_after_a_break, 1, 1, "rank 0 launches allreduce sum float32 of L['a']"),
    ],
)
def test_versions_that_differ_are_refused_before_they_mix(pair, function, launches, late, theirs):
    error = pair(pick_differently, function, launches, late)[late]
    assert f"picked different compiled versions of {function.__name__}" in error
    assert theirs in error


def steady_calls(me):
    step, store = me.compile(sums), dist.distributed_c10d._get_process_group_store(me.group)
    counts = []
    for _ in range(2):
        for flip in False, True:
            step(me.a, me.b, flip, me.name)
        dist.barrier(me.group)
        counts.append(store.num_keys())
        dist.barrier(me.group)
    return counts[1] - counts[0]


def test_versions_with_the_same_collectives_leave_the_store_alone(pair):
    assert pair(steady_calls) == [0, 0]


def evaluate_alone(me):
    step = me.compile(lambda a, b, mode: a + b if mode == "local" else either(a, b, mode == "b", me.name))
    modes = ["a", "b", *["local"] * me.rank, "a", "b"]
    return firsts(step(me.a, me.b, mode) for mode in modes)[-2:]


def test_a_version_without_collectives_may_run_on_one_rank(pair):
    assert pair(evaluate_alone) == [RIGHT] * 2


def past_the_limit(me, flips):
    compiled = []
    step = me.compile(labelled, backend=lambda module, _: compiled.append(module) or module.forward)
    with torch._dynamo.config.patch(recompile_limit=1), warned() as found:
        results = [
            firsts(step(me.a, me.b, flip and me.rank == 1, me.name, "x" * (1 + call * me.rank)))[:2]
            for call, flip in enumerate(flips)
        ]
    return results, len(compiled), ["is past Dynamo's recompile limit of 1" in text for text in found]


@pytest.mark.parametrize("flips", [[True, True], [False, True]])
def test_one_rank_past_the_recompile_limit_keeps_the_order(pair, flips):
    assert pair(past_the_limit, flips) == [([RIGHT] * 2, 1, []), ([RIGHT] * 2, 1, [True])]


def breaks_in_a_loop(a, b, flip, group, label):
    for _ in label[1:]:
        torch._dynamo.graph_break()
    return *sums(a, b, flip, group), torch.ones(len(label))


def calls_what_breaks(a, b, flip, group, label):
    return breaks_in_a_loop(a, b, flip, group, label)


def fails_the_second_time():
    results = [lambda: None, lambda: 1 / 0]
    return lambda module, _: results.pop(0)() or module.forward


CAUSES = {
    "the last limit": (labelled, lambda: torch._dynamo.config.patch(accumulated_recompile_limit=1)),
    "force_eager": (labelled, lambda: torch.compiler.set_stance("force_eager")),
    "eager_on_recompile": (labelled, lambda: torch.compiler.set_stance("eager_on_recompile")),
    "another backend": (labelled, lambda: torch.compiler.set_stance(force_backend="eager")),
    "a dispatch mode": (labelled, lambda: FlopCounterMode(display=False)),
    "a suppressed failure": (labelled, lambda: torch._dynamo.config.patch(suppress_errors=True)),
    "a break in a loop": (breaks_in_a_loop, contextlib.nullcontext),
    "a break in a callee": (calls_what_breaks, contextlib.nullcontext),
}


def fall_back(me, cause, swapped):
    function, condition = CAUSES[cause]
    step = me.compile(function, backend=fails_the_second_time() if "failure" in cause else "eager")
    args = me.a, me.b, swapped and me.rank == 1, me.name
    step(*args, "x")
    if not me.rank:
        return swapped or firsts(step(*args, "x"))[:2]
    with condition(), warned() as found:
        if swapped:
            return refusal(step, *args, "xx")
        results = firsts(step(*args, "xx"))[:2]
    return results, sum("runs as it is written" in text for text in found)


@pytest.mark.parametrize("cause", CAUSES)
def test_eager_code_is_refused_only_where_collectives_have_moved(pair, cause):
    assert "has had to move its collectives" in pair(fall_back, cause, True)[1]
    assert pair(fall_back, cause, False) == [RIGHT, (RIGHT, 1)]


def return_early(me):
    step = me.compile(lambda a, b, idle: a if idle else sums(a, b, me.rank == 1, me.name))
    step(me.a, me.b, False)
    return refusal(step, me.a, me.b, True)


def test_a_call_with_no_ops_may_not_end_the_compiling_of_a_moved_function(pair):
    assert ["fullgraph=True" in error for error in pair(return_early)] == [True, True]


def stance(eagerly):
    return torch.compiler.set_stance("force_eager" if eagerly else "default")


def eager_after_a_peer_moved(me):
    step = me.compile(sums)
    for flip in False, me.rank == 0:
        step(me.a, me.b, flip, me.name)
    with stance(True):
        return refusal(step, me.a, me.b, True, me.name)


def test_a_move_on_one_rank_rules_out_eager_code_on_all(pair):
    assert ["has had to move" in error for error in pair(eager_after_a_peer_moved)] == [True, True]


def carry_on_after_eager_code(me):
    def step(a, b, flip, mode):
        return sums(a, b * 1, flip, me.name) if mode == "both" else (total(a, me.name), b)

    step, found = me.compile(step), []
    calls = [(False, "both"), (False, "one"), (False, "both"), (False, "one"), (False, "both"), (True, "both")]
    for call, args in enumerate(calls):
        with stance(call == 2 and me.rank == 1):
            found.append(firsts(step(me.a, me.b, *args))[0])

    def new(a, b, flip):
        return total(a, me.name) if flip is None else sums(a, b, flip, me.name)

    new = me.compile(new)
    for eagerly in False, me.rank == 1:
        with stance(eagerly):
            new(me.a, me.b, None)
    return found, refusal(new, me.a, me.b, me.rank == 1)


def test_after_eager_code_a_healthy_job_runs_on_and_nothing_moves(pair):
    for found, error in pair(carry_on_after_eager_code):
        assert found == [3] * 6
        assert "cannot move them, since a rank has run it eagerly" in error


def log_on_one_rank(me):
    def step(a, b, log):
        if log == "before":
            torch._dynamo.graph_break()
        results = sums(a, b, me.rank == 1, me.name)
        if log == "after":
            torch._dynamo.graph_break()
        return results

    step = me.compile(step)
    return [firsts(step(me.a, me.b, log if me.rank else "")) for log in ("", "before", "after")]


def test_one_rank_may_break_the_graph_around_its_collectives(pair):
    assert pair(log_on_one_rank) == [[RIGHT] * 3] * 2


class Wide(torch.nn.Module):
    """DDP splits it between its layers, so its collectives fall in different graphs."""

    def __init__(self, group):
        super().__init__()
        self.group, self.layers = group, torch.nn.ModuleList(torch.nn.Linear(600, 600) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            x = x + total(x.detach().sum(0), self.group)
        return x.sum()


def train_with_ddp(me):
    gradients = []
    for compile_ in me.compile, lambda model: model:
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(Wide(me.name), bucket_cap_mb=1)
        step = compile_(model)
        for rows in 4, 4 - me.rank, 4:
            step(torch.ones(rows, 600)).backward()
        gradients.append(model.module.layers[0].weight.grad)
    return torch.equal(*gradients)


def test_ddp_trains_through_an_uneven_batch(pair):
    assert pair(train_with_ddp) == [True, True]


def outlive_the_group(me):
    step, other = me.compile(either), dist.new_group()
    for second in False, True:
        step(me.a, me.b, second, other.group_name)
    dist.barrier()
    dist.destroy_process_group(me.group)
    return firsts([step(me.a, me.b, True, other.group_name)])


def test_a_compiled_function_outlives_the_group_that_agreed(pair):
    assert pair(outlive_the_group) == [[300]] * 2
