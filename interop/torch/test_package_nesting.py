"""What lockstep has ordered, or was asked to, stays in order when it is compiled again with another backend."""

import functools

import pytest
import torch
from fx_jobs import C10D, firsts, in_turn, refusal, sums, total, warned
from torch.fx.experimental.proxy_tensor import make_fx

pytest_plugins = ["packaged", "fx_jobs"]


class Sums(torch.nn.Module):
    def __init__(self, me):
        super().__init__()
        self.flip, self.group = me.rank == 1, me.name

    def forward(self, a, b):
        return sums(a, b, self.flip, self.group)


def method(me):
    class Decorated(Sums):
        @me.compile
        def forward(self, a, b):
            return sums(a, b, self.flip, self.group)

    return Decorated(me)


def in_place(me):
    module = Sums(me)
    module.compile(backend="lockstep", options=me.options())
    return module


def function(me):
    return lambda a, b: sums(a, b, me.rank == 1, me.name)


INNER = {
    "function": lambda me: me.compile(function(me)),
    "decorated function": lambda me: me.compile(torch.no_grad()(lambda a, b: function(me)(a, b))),
    "partial": lambda me: me.compile(functools.partial(lambda me, a, b: sums(a, b, me.rank == 1, me.name), me)),
    "module": lambda me: me.compile(Sums(me)),
    "module in place": in_place,
    "method": method,
}


def nest(me, kind, directly):
    inner = INNER[kind](me)
    outer = inner if directly else lambda a, b: inner(a + 0, b + 0)
    return firsts(torch.compile(outer, backend="eager", fullgraph=True)(me.a, me.b))


@pytest.mark.parametrize("kind", INNER)
def test_a_function_inside_another_backends_is_ordered(pair, kind):
    assert pair(nest, kind, False) == [[3, 300]] * 2


@pytest.mark.parametrize("kind", ["function", "module"])
def test_so_is_one_that_is_compiled_a_second_time(pair, kind):
    assert pair(nest, kind, True) == [[3, 300]] * 2


def compile_both_ways(me):
    def step(a, b):
        return in_turn(me.rank, lambda: total(a, me.name), lambda: total(b, me.name))

    return [firsts(f(me.a, me.b)) for f in (me.compile(step), torch.compile(step, backend="eager"))]


def test_the_same_function_may_be_given_another_backend(pair):
    assert pair(compile_both_ways) == [[[3, 300], [201, 102]], [[3, 300], [102, 201]]]


def break_inside(me):
    def inner(a, b):
        torch._dynamo.graph_break()
        return sums(a, b, me.rank == 1, me.name)

    inner = me.compile(inner)
    return firsts(torch.compile(lambda a, b: inner(a + 0, b + 0), backend="eager")(me.a, me.b))


def test_one_that_cannot_be_inlined_is_ordered_too(pair):
    assert pair(break_inside) == [[3, 300]] * 2


def outer_past_the_limit(me):
    inner = me.compile(sums)
    outer = torch.compile(lambda a, b, label: (inner(a, b, me.rank == 1, me.name), label + "!"), backend="eager")
    with torch._dynamo.config.patch(recompile_limit=1):
        return [firsts(outer(me.a, me.b, "x" * (1 + call * me.rank))[0]) for call in range(3)]


def test_the_caller_may_recompile_on_one_rank(pair):
    assert pair(outer_past_the_limit) == [[[3, 300]] * 3] * 2


def only_the_caller_communicates(me):
    inner = me.compile(lambda x: x * 2)
    outer = torch.compile(lambda a: [total(inner(a), me.name), total(a, me.name)], backend="eager", fullgraph=True)
    with warned() as found:
        results = firsts(outer(me.a))
    return results, found


def test_a_callers_own_collectives_are_left_alone(pair):
    """Lockstep could not tell these two apart."""
    assert pair(only_the_caller_communicates) == [([6, 3], [])] * 2


def unwaited(me):
    # Products are library calls, which spares Inductor a slow run of the C++ compiler.
    return lambda a, b: [C10D.all_reduce(x @ x, "sum", me.name) for x in ((b, a) if me.rank else (a, b))]


def compile_with_inductor(me, how):
    import lockstep

    args = me.a.view(2, 2), me.b.view(2, 2)
    if how == "serialized":
        step = torch.compile(lockstep.torch.serialize(make_fx(unwaited(me), tracing_mode="fake")(*args)))
    elif how == "inlined":
        inner = me.compile(unwaited(me))
        step = torch.compile(lambda a, b: inner(a, b))
    else:
        step = me.compile(unwaited(me), backend=torch._inductor.compile if how == "a callable" else "inductor")
    return firsts(map(C10D.wait_tensor, step(*args)))


@pytest.mark.parametrize("how", ["next", "a callable", "inlined", "serialized"])
def test_inductor_does_not_sink_a_collective_to_its_use(pair, how):
    assert pair(compile_with_inductor, how) == [[10, 100_000], [100_000, 10]]


def reordering_inductor(me):
    import lockstep

    args, setting = (me.a.view(2, 2), me.b.view(2, 2)), {"reorder_for_locality": True}
    with warned() as found:
        me.compile(lambda a: total(a @ a, me.name), backend="inductor", **setting)(args[0])
    module = lockstep.torch.serialize(make_fx(unwaited(me), tracing_mode="fake")(*args))
    steps = me.compile(unwaited(me), backend="inductor", **setting), torch.compile(module, options=setting)
    return found, [refusal(step, *args) for step in steps]


def test_an_inductor_pass_that_reorders_is_refused_if_anything_moved(pair):
    for found, errors in pair(reordering_inductor):
        assert found == [
            "with reorder_for_locality set, Inductor may reorder collectives after lockstep has checked them"
        ]
        assert ["Inductor may undo with reorder_for_locality set" in error for error in errors] == [True, True]
