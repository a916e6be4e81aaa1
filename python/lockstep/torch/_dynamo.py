"""Tells which call of which compiled function a graph belongs to, and whether it is the whole of it.

A backend is told none of this, so it is read from the stack of Dynamo's frames.
"""

import contextlib
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch._dynamo import convert_frame, eval_frame
from torch._dynamo.resume_execution import TORCH_DYNAMO_RESUME_IN_PREFIX
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import orig_code_map

from lockstep import _binary
from lockstep._results import LockstepWarning
from lockstep.torch import _order

# These stand between torch.compile and a forward method that is traced whole.
_RELAYS = ("torch._dynamo.", "torch.nn.modules.module", "torch.nn.parallel.distributed")

_warned: weakref.WeakSet[Any] = weakref.WeakSet()
_saw_graph = False  # in the compilation under way, of which there is one at a time


class Call(NamedTuple):
    """A call of a compiled function, which has come to a frame that Dynamo must decide on."""

    context: Any  # what torch.compile made of its arguments
    code: CodeType  # of that frame
    eager: list[CodeType]  # the functions that run between the two, outermost first

    @property
    def backend(self) -> Any:
        return eval_frame.innermost_backend(self.context.callback)

    @property
    def name(self) -> str:
        code = [*self.eager, self.code][0]
        if code.co_filename.startswith(torch.__path__[0] + os.sep):
            return "this module"
        return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"

    @property
    def broken(self) -> list[CodeType]:
        """Returns the callers that Dynamo has compiled as far as a graph break, as they were written."""
        return [orig_code_map[code] for code in self.eager if code in orig_code_map]

    def piece(self) -> Hashable | None:
        """Names the place in the function of the graph being compiled, or returns None if it is all of it."""
        if not (self.eager or InstructionTranslator.current_tx().output.compile_subgraph_reason.graph_break):
            return None
        # The branches that follow one break are versions of one piece.
        resumes = self.code.co_name.startswith(TORCH_DYNAMO_RESUME_IN_PREFIX) and self.broken
        return ("after", id(self.broken[-1])) if resumes else id(self.code)


def current_call(code: CodeType | None = None) -> Call | None:
    """Returns the call under way, if this process has peers. `code` is needed for a frame that is not being traced."""
    eager = list[CodeType]()
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(eval_frame)):
        if frame.f_code is convert_frame._compile.__code__:
            code, eager = frame.f_locals["code"], []
        elif frame.f_code is convert_frame.CatchErrorsWrapper.__call__.__code__:
            eager = []
        elif not frame.f_globals.get("__name__", "").startswith(_RELAYS):
            eager.insert(0, frame.f_code)
        frame = frame.f_back
    return Call(frame.f_locals["self"], code, eager) if frame and code and _order.has_peers() else None


def compile_id() -> Any:
    return torch._guards.CompileContext.current_compile_id()


def doubts(call: Call | None, *, watched: bool) -> list[str]:
    """Returns nothing if the graph being compiled is all of its function, for every call to come.

    A function that is `watched` does not fall back to eager code at the recompile limit.
    """
    global _saw_graph
    _saw_graph = True
    if not call or call.context.fullgraph:
        return []
    found = [] if call.piece() is None else _in_pieces(call)
    config = torch._dynamo.config
    limit = min(config.recompile_limit, config.accumulated_recompile_limit)
    if compile_id().frame_compile_id + 1 == limit and not (watched or config.fail_on_recompile_limit_hit):
        found.append(
            f"{call.name} has reached Dynamo's recompile limit of {limit}. A call that needs another version will run "
            "eagerly, and lockstep will not see any collectives in it. fullgraph=True makes that an error."
        )
    return found


@contextlib.contextmanager
def handing_on() -> Iterator[None]:
    """If the next backend fails, Dynamo may drop the graph and run the function as it is written."""
    global _saw_graph
    _saw_graph = False
    yield
    _saw_graph = True


def warn_of_graphless(is_ours: Callable[[Any], bool]) -> None:
    """Warns of the functions that Dynamo leaves with no graph, of which a backend never hears."""

    def on_compile_end(_: object) -> None:
        global _saw_graph
        saw_graph, _saw_graph = _saw_graph, False
        if not saw_graph and (call := current_call()) and is_ours(call.context) and not call.context.fullgraph:
            try:
                _binary.warn(*_in_pieces(call))
            except LockstepWarning as warning:  # a filter's doing, but a callback that raises breaks Dynamo for good
                warnings.showwarning(warning, LockstepWarning, call.code.co_filename, call.code.co_firstlineno)

    class Callbacks(list[Any]):
        def clear(self) -> None:
            """Outlasts torch.compiler.reset."""
            self[:] = [on_compile_end]
            _warned.clear()

    handler = torch._dynamo.callback_handler
    handler.end_callbacks = Callbacks([*handler.end_callbacks, on_compile_end])


def _in_pieces(call: Call) -> list[str]:
    """Says so once for each compiled function, however many its pieces."""
    if call.context in _warned:
        return []
    _warned.add(call.context)
    return [
        f"Dynamo does not trace {call.name} as one graph. Lockstep orders each graph alone: not one graph against "
        "another, nor the collectives that run eagerly. fullgraph=True shows where tracing stops."
    ]
