"""Tells when torch.compile runs a function, or part of one, other than as the one graph that was ordered.

A backend is told none of this, so it is read from the stack of Dynamo's frames.
"""

import contextlib
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
import torch._dynamo
import torch.distributed as dist
from torch._dynamo import convert_frame, eval_frame
from torch._dynamo.symbolic_convert import InstructionTranslator

from lockstep import _binary
from lockstep._results import LockstepWarning
from lockstep.torch._order import Launches

# These stand between torch.compile and a forward method that is traced whole.
_RELAYS = ("torch._dynamo.", "torch.nn.modules.module", "torch.nn.parallel.distributed")

_warned: weakref.WeakSet[Any] = weakref.WeakSet()
_orders: dict[int, list[tuple[int, Launches]]] = {}  # by Dynamo's number for a function, with that of each version
_saw_graph = False  # in the compilation under way, of which there is one at a time


class _Call(NamedTuple):
    """A call of a compiled function."""

    context: Any  # what torch.compile made of its arguments
    traced: CodeType
    eager: list[CodeType]  # the functions that run between the two, outermost first


def doubts() -> list[str]:
    """Returns nothing if the graph being compiled is all of its function, for every call to come."""
    global _saw_graph
    _saw_graph = True
    if not (call := _call()):
        return []
    broken = InstructionTranslator.current_tx().output.compile_subgraph_reason.graph_break
    found = _in_pieces(call) if broken or call.eager else []
    config = torch._dynamo.config
    limit = min(config.recompile_limit, config.accumulated_recompile_limit)
    if _compile_id().frame_compile_id + 1 == limit and not config.fail_on_recompile_limit_hit:
        found.append(
            f"{_describe(call.traced)} has reached Dynamo's recompile limit of {limit}. A call that needs another "
            "version will run eagerly, with its collectives unordered. fullgraph=True makes that an error."
        )
    return found


@contextlib.contextmanager
def handing_on() -> Iterator[None]:
    """If the next backend fails, Dynamo may drop the graph and run the function as it is written."""
    global _saw_graph
    _saw_graph = False
    yield
    _saw_graph = True


def earlier_orders() -> list[Launches]:
    """Returns the orders of the earlier versions of the function being compiled."""
    current = _compile_id()
    known = _orders.get(current.frame_id, []) if current else []
    return [launches for version, launches in known if version < current.frame_compile_id]


def remember(launches: Launches) -> None:
    if current := _compile_id():
        _orders.setdefault(current.frame_id, []).append((current.frame_compile_id, launches))


def watch(backend: Callable[..., Any]) -> None:
    """Warns of the functions that Dynamo leaves with no graph, of which a backend never hears."""

    def on_compile_end(_: object) -> None:
        global _saw_graph
        saw_graph, _saw_graph = _saw_graph, False
        if saw_graph or not (call := _call()):
            return
        if getattr(eval_frame.innermost_backend(call.context.callback), "compiler_fn", None) is backend:
            try:
                _binary.warn(*_in_pieces(call))
            except LockstepWarning as warning:  # a filter's doing, but a callback that raises breaks Dynamo for good
                warnings.showwarning(warning, LockstepWarning, call.traced.co_filename, call.traced.co_firstlineno)

    class Callbacks(list[Any]):
        def clear(self) -> None:
            """Outlasts torch.compiler.reset, which also starts Dynamo's numbers again."""
            self[:] = [on_compile_end]
            _orders.clear()
            _warned.clear()

    handler = torch._dynamo.callback_handler
    handler.end_callbacks = Callbacks([*handler.end_callbacks, on_compile_end])


def _call() -> _Call | None:
    """Returns the call that is being compiled, if it may communicate and fall back to eager code."""
    traced, eager = None, list[CodeType]()
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(eval_frame)):
        if frame.f_code is convert_frame._compile.__code__:
            traced, eager = frame.f_locals["code"], []
        elif frame.f_code is convert_frame.CatchErrorsWrapper.__call__.__code__:
            eager = []
        elif not frame.f_globals.get("__name__", "").startswith(_RELAYS):
            eager.insert(0, frame.f_code)
        frame = frame.f_back
    if not (frame and traced and dist.is_initialized()) or frame.f_locals["self"].fullgraph:
        return None
    return _Call(frame.f_locals["self"], traced, eager)


def _in_pieces(call: _Call) -> list[str]:
    """Says so once for each compiled function, however many its pieces."""
    if call.context in _warned:
        return []
    _warned.add(call.context)
    return [
        f"Dynamo does not trace {_describe([*call.eager, call.traced][0])} as one graph. Lockstep orders each graph "
        "alone: not one graph against another, nor the collectives that run eagerly. fullgraph=True shows where "
        "tracing stops."
    ]


def _compile_id() -> Any:
    return torch._guards.CompileContext.current_compile_id()


def _describe(code: CodeType) -> str:
    if code.co_filename.startswith(torch.__path__[0] + os.sep):
        return "this module"
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
