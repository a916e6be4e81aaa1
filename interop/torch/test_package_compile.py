"""What torch.compile can do to an order, and what the installed package says of the code that it cannot see."""

import warnings

import pytest
import torch
import torch.distributed as dist
from fx_jobs import firsts, in_turn, inputs, swapped, total
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged", "fx_jobs"]


def compiled(step, **options):
    return torch.compile(step, backend="lockstep", options={"backend": "eager"} | options)


def doubts(call, *args):
    """Returns lockstep's warnings, each of which must point at this file."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*args)
    ours = [w for w in caught if w.category.__name__ == "LockstepWarning"]
    assert {w.filename for w in ours} <= {__file__}
    return [str(w.message) for w in ours]


def test_readme_line_with_inductor(job, readme):
    def main(rank):
        # Products are library calls, which spares Inductor a slow run of the C++ compiler.
        names = {"torch": torch, "model": lambda a, b: in_turn(rank, lambda: total(a @ a), lambda: total(b @ b))}
        exec(readme("torch"), names)
        sums = names["model"](*(x.view(2, 2) for x in inputs(rank)))
        return firsts(sums), sum(torch._dynamo.utils.counters["inductor"].values()) > 0

    assert job(main) == [([10, 100_000], True)] * 2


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


def break_after_a_graph(a, b):
    dist.broadcast(a * 2, 0)


def break_before_any_graph(a, b):
    dist.broadcast(a, 0)


def break_between_graphs(a, b):
    first = total(a)
    torch._dynamo.graph_break()
    return first, total(b)


def eager_loop_around_a_graph(a, b):
    for x in a, b:
        total(x)
        torch._dynamo.graph_break()


def eager_loop_with_no_graph(a, b):
    for x in a, b:
        dist.all_reduce(x, async_op=True).wait()


def test_a_function_that_runs_in_pieces_draws_one_warning(job):
    steps = [break_after_a_graph, break_before_any_graph, break_between_graphs]
    steps += [eager_loop_around_a_graph, eager_loop_with_no_graph]

    def main(rank):
        found = []
        for step in steps:
            torch.compiler.reset()
            found.append([doubt.partition(" (")[0] for doubt in doubts(compiled(step), *inputs(rank))])
        return found

    assert job(main) == [[[f"Dynamo does not trace {step.__name__}"] for step in steps]] * 2


def test_a_function_that_dynamo_passes_over_draws_a_warning(job):
    def step(grads):
        for grad in grads:
            total(grad)

    def main(rank):
        return doubts(compiled(torch._dynamo.decorators.skip(step)), inputs(rank))

    assert [doubt.startswith("Dynamo does not trace step") for (doubt,) in job(main)] == [True, True]


def test_a_warning_made_an_error_leaves_dynamo_working(job, lockstep):
    def main(rank):
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("error", lockstep.LockstepWarning)
            for _ in range(2):
                torch.compiler.reset()
                compiled(eager_loop_with_no_graph)(*inputs(rank))
        return sum(w.category is lockstep.LockstepWarning for w in shown)

    assert job(main) == [2, 2]


def test_whole_graphs_and_other_backends_draw_none(job):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.TransformerEncoderLayer(4, 2, 8)

        def forward(self, x):
            with torch.autocast("cpu"), torch.no_grad():
                y = x @ x
            return total(self.layer(x) + torch.utils.checkpoint.checkpoint(torch.sin, y, use_reentrant=False))

    def main(rank):
        steps = [compiled(Model()), compiled(torch.nn.Linear(4, 4))]
        steps += [torch.compile(lambda x: eager_loop_with_no_graph(x, x), backend="eager")]
        return [doubt for step in steps for doubt in doubts(step, torch.ones(4, 4))]

    assert job(main) == [[], []]


def test_calls_that_may_hide_collectives_are_named(job):
    def main(rank):
        @torch.library.custom_op("mine::total", mutates_args=())
        def custom(x: torch.Tensor) -> torch.Tensor:
            return total(x)

        @torch.compiler.allow_in_graph
        def allowed(x):
            return total(x)

        @torch.compiler.allow_in_graph
        class Total(torch.autograd.Function):
            forward = staticmethod(lambda _, x: total(x))

        custom.register_fake(torch.empty_like)
        loose = torch._dynamo.nonstrict_trace(lambda x: total(x))
        return doubts(compiled(lambda x: custom(x) + allowed(x) + Total.apply(x) + loose(x)), torch.ones(4))

    for (doubt,) in job(main):
        assert "inside allowed, flat_apply_capture, mine::total, trampoline_autograd_apply are not" in doubt


def test_serializing_a_graph_with_no_collective_draws_a_warning(lockstep):
    (doubt,) = doubts(lockstep.torch.serialize, make_fx(torch.sin)(torch.ones(4)))
    assert "holds no collective" in doubt


def test_the_last_version_before_eager_code_draws_a_warning(job):
    def main(rank):
        torch._dynamo.config.recompile_limit = 2
        step = compiled(lambda x, name: (x + 1, name + "!"))
        return [["recompile limit of 2" in doubt for doubt in doubts(step, torch.ones(4), name)] for name in "ab"]

    assert job(main) == [[[], [True]]] * 2


def test_a_refusal_is_not_suppressed(job):
    def main(rank):
        torch._dynamo.config.suppress_errors = True
        return firsts(compiled(lambda a, b: swapped(rank)(a, a))(*inputs(rank)))

    assert ["cannot be told apart" in str(error) for error in job(main)] == [True, True]
