"""Orders the collectives of PyTorch fx graphs.

Only what is in the graph is covered: not eager code, the backward graph, or the
order of graphs on either side of a graph break. `fullgraph=True` rules out breaks.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.fx.traceback
from torch import fx

from lockstep._results import Error
from lockstep.torch import _compile, _dynamo, _fallback, _nesting, _summary
from lockstep.torch._compilers import Compiler
from lockstep.torch._rehearse import rehearse

__all__ = ["backend", "rehearse", "serialize", "tag"]


def serialize(
    graph_module: fx.GraphModule, *, group: dist.ProcessGroup | None = None, timeout: float | None = None
) -> fx.GraphModule:
    """Moves nodes so that all ranks launch their collectives in one order, and returns the module.

    With a process group up, every rank of `group` (by default, all) must make
    this call. They meet in its store, and wait `timeout` seconds at most.
    Raises `UnsafeError` if no order is safe, and `Error` if collectives cannot
    be told apart or a rank does not turn up; the module is then as it was.

    With no process group, the collectives are sorted by key. The condition that
    this rests on is in a warning, and in `meta["lockstep_assumptions"]`.

    If the ranks' orders are already safe, nothing moves. Inputs are taken to share memory only if the example
    values do, so where a move takes a write to one past a use of another, the graph gains a check.
    """
    if not isinstance(graph_module, fx.GraphModule):
        raise TypeError(f"expected a GraphModule, such as ExportedProgram.module(), not {type(graph_module).__name__}")
    moved, assumptions = _compile.order(graph_module, _compile.Peers(group, timeout))
    graph_module.meta["lockstep_assumptions"] = assumptions
    _nesting.mark_serialized(graph_module, moved=moved)
    return graph_module


def backend(
    graph_module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="lockstep")` calls: `serialize`, then another backend.

    `options` may name that "backend" (Inductor by default), and give `serialize`
    its "group" and "timeout". The other options, and `mode`, are handed on.

    A rank waits for its peers as long as the store's own timeout, and at most 300 s. An error is the
    `inner_exception` of Dynamo's `BackendCompilerFailed`.

    Dynamo decides on each rank which version of a function to run, and whether to compile at all:

    - A version with the same collectives takes the agreed order, with no meeting. For new sizes it waits
      until its peers have compiled for them, or for dynamic sizes. Its splits are not checked.
    - For a version with other collectives, all ranks must recompile in that call. They must then call the
      function equally often, and a rank that picks another version than its peers raises before it launches
      anything.
    - Past `recompile_limit`, new versions are still ordered, but run without the next backend.
    - A turn to eager code is an error if collectives were moved on any rank, and otherwise a warning. So is
      turning on Inductor's reordering, overlap or bucketing.
    - A function that is inlined into one with another backend is still ordered. One that never reaches a
      backend, as under `force_eager` or while it is exported, is not seen.
    """
    rest = dict(options or {})
    then, group, timeout = rest.pop("backend", "inductor"), rest.pop("group", None), rest.pop("timeout", None)
    if then in ("lockstep", backend):
        raise Error('options["backend"] names the backend that follows lockstep, so it cannot be lockstep')
    mode = rest.pop("mode", mode)  # torch.compile refuses a mode beside options
    try:
        if _unhooked:
            raise Error(f"the lockstep backend cannot follow what PyTorch {torch.__version__} compiles: {_unhooked}")
        compiler = Compiler.named(then, mode, rest)
    except Exception as error:
        return _compile.refusal(error)
    return _compile.compile_graph(graph_module, example_inputs, _compile.Peers(group, timeout), compiler)


def _hook() -> str:
    """Returns what this version of PyTorch lacks, if anything. `serialize` can do without it."""
    try:
        _nesting.install(backend)
        _fallback.install()
        _dynamo.warn_of_graphless(_nesting.is_ours)
    except AttributeError as error:
        return str(error)
    return ""


_unhooked = _hook()


def tag(name: str) -> contextlib.AbstractContextManager[None]:
    """Matches the collectives in a `with` block by `name`, and not by the inputs that they derive from.

    Their ops, types and shapes must still agree. Inputs have no names to go by if a tracer has numbered them
    by use, as AOTAutograd does, or if they lie in a set or under a key that is an object.
    """
    annotation: contextlib.AbstractContextManager[None] = torch.fx.traceback.annotate({_summary.TAG: name})
    return annotation if torch.compiler.is_dynamo_compiling() else _preserved(annotation)


@contextlib.contextmanager
def _preserved(annotation: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    # Tracers other than Dynamo drop annotations unless they are told to keep them.
    with torch.fx.traceback.preserve_node_meta(), annotation:
        yield
