"""Orders the collectives of PyTorch fx graphs.

Only what is in the graph is covered: not eager code, the backward graph, or the
order of graphs on either side of a graph break.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.fx.traceback
from torch import fx

from lockstep import _binary
from lockstep._results import Error
from lockstep.torch import _agree, _collectives, _summary
from lockstep.torch._effects import Effects

__all__ = ["backend", "serialize", "tag"]


def serialize(
    graph_module: fx.GraphModule, *, group: dist.ProcessGroup | None = None, timeout: float | None = None
) -> fx.GraphModule:
    """Moves nodes so that all ranks launch their collectives in one order, and returns the module.

    With a process group up, every rank of `group` (by default, all) must make
    this call. They meet in its store, and wait `timeout` seconds at most.
    Raises `UnsafeError` if no order is safe, and `Error` if collectives cannot
    be told apart or a rank does not turn up; the module is then as it was.
    """
    if not isinstance(graph_module, fx.GraphModule):
        raise TypeError(f"expected a GraphModule, such as ExportedProgram.module(), not {type(graph_module).__name__}")
    meeting = _agree.Meeting(group, timeout) if dist.is_initialized() else None
    try:
        effects = Effects(graph_module.graph)
        summary = _summary.summarize(graph_module, effects)
    except Exception as error:
        if meeting:
            meeting.fail(error)  # or the other ranks would wait out the timeout
        raise
    edges = meeting.agree(summary) if meeting else _agree.plan_alone(summary)
    if edges:
        effects.reorder(edges)
        graph_module.recompile()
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
    """
    rest = dict(options or {})
    then, group, timeout = rest.pop("backend", "inductor"), rest.pop("group", None), rest.pop("timeout", None)
    if then in ("lockstep", backend):
        raise Error('options["backend"] names the backend that follows lockstep, so it cannot be lockstep')
    if then == "inductor":
        mode = rest.pop("mode", mode)  # torch.compile refuses a mode beside options
        compiler = torch._TorchCompileInductorWrapper(mode, rest, None)
    else:
        compiler = torch._TorchCompileWrapper(then, rest.pop("mode", mode), rest, None)

    # Ranks are free to differ in graphs that do not communicate, so they do not meet over those.
    if _collectives.communicates(graph_module):
        serialize(graph_module, group=group, timeout=timeout)
    else:
        _binary.warn(*_collectives.doubts(graph_module.graph))
    compiled: Callable[..., Any] = compiler(graph_module, example_inputs)
    return compiled


def tag(name: str) -> contextlib.AbstractContextManager[None]:
    """Matches the collectives in a `with` block by `name`, and not by the inputs that they derive from."""
    annotation: contextlib.AbstractContextManager[None] = torch.fx.traceback.annotate({_summary.TAG: name})
    return annotation if torch.compiler.is_dynamo_compiling() else _preserved(annotation)


@contextlib.contextmanager
def _preserved(annotation: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    # Tracers other than Dynamo drop annotations unless they are told to keep them.
    with torch.fx.traceback.preserve_node_meta(), annotation:
        yield
