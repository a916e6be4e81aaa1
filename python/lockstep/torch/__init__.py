"""Orders the collectives of PyTorch fx graphs.

Only what is in the graph is covered: not eager code, the backward graph, or the
order of graphs on either side of a graph break. `fullgraph=True` rules out breaks.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
import torch.fx.traceback
from torch import fx

from lockstep import _binary
from lockstep._results import Error
from lockstep.torch import _collectives, _compilers, _dynamo, _order, _summary, _unseen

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
    _order.order(graph_module, group, timeout)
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
    mode = rest.pop("mode", mode)  # torch.compile refuses a mode beside options
    # Ranks are free to differ in graphs that do not communicate, so they do not meet over those.
    communicates = _collectives.communicates(graph_module)
    try:
        doubts = _dynamo.doubts()
        if communicates:
            _dynamo.remember(_order.order(graph_module, group, timeout, _dynamo.earlier_orders()))
        else:
            doubts += _unseen.doubts(graph_module)
        _binary.warn(*doubts)
        compiler = _compilers.compiler(then, mode, rest, ordered=communicates)
    except Exception as error:
        if torch._dynamo.config.suppress_errors:  # Dynamo would run the function as it is written
            return functools.partial(_raise, error)
        raise
    with _dynamo.handing_on():
        compiled: Callable[..., Any] = compiler(graph_module, example_inputs)
    return compiled


_dynamo.watch(backend)


def tag(name: str) -> contextlib.AbstractContextManager[None]:
    """Matches the collectives in a `with` block by `name`, and not by the inputs that they derive from."""
    annotation: contextlib.AbstractContextManager[None] = torch.fx.traceback.annotate({_summary.TAG: name})
    return annotation if torch.compiler.is_dynamo_compiling() else _preserved(annotation)


@contextlib.contextmanager
def _preserved(annotation: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    # Tracers other than Dynamo drop annotations unless they are told to keep them.
    with torch.fx.traceback.preserve_node_meta(), annotation:
        yield


def _raise(error: Exception, *_: object) -> NoReturn:
    raise error
