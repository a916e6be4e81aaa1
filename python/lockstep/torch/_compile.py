"""Orders a graph, as a version of its function if Dynamo is compiling one, and hands it to the next backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
import torch.distributed as dist
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator

from lockstep import _binary
from lockstep.torch import _collectives, _dynamo, _fallback, _order, _unseen
from lockstep.torch._compilers import Compiled, Compiler
from lockstep.torch._versions import Part

# For the graphs that were ordered in the current call of a backend, of which there is one at a time.
_checks: list[Callable[[Compiled], Compiled]] = []


class Peers(NamedTuple):
    """Whom to agree with, and how long to wait for them."""

    group: dist.ProcessGroup | None
    timeout: float | None


def order(module: fx.GraphModule, peers: Peers, *, movable: bool = True) -> _order.Outcome:
    """Unless `movable`, the nodes move only if a meeting finds that they must."""
    if not (call := _dynamo.current_call()):
        return _order.order(module, peers.group, peers.timeout)
    if _fallback.is_in_eager_code(call):
        return _order.Outcome(False, [])
    function = _fallback.watch(call, peers.group)
    version, moved = function.order(module, Part(call.piece(), _next_split()), peers.timeout, movable=movable)
    _checks.append(functools.partial(function.checked, version))
    return _order.Outcome(moved, [])


def with_checks(compile_: Callable[[], Compiled]) -> Compiled:
    """Calls a backend, and adds to its result the checks for what was ordered in it."""
    outer = len(_checks)
    try:
        compiled = compile_()
        for check in _checks[outer:]:
            compiled = check(compiled)
        return compiled
    finally:
        del _checks[outer:]


def compile_graph(module: fx.GraphModule, inputs: Sequence[Any], peers: Peers, compiler: Compiler) -> Compiled:
    if _fallback.is_past_limit():
        compiler = Compiler.named("eager")
    # Ranks are free to differ in graphs that do not communicate, so they do not meet over those.
    communicates = _collectives.communicates(module) and not _order.is_whole_job()
    call = _dynamo.current_call()
    try:
        _binary.warn(*_dynamo.doubts(call, watched=communicates or _fallback.is_watched(call)))
        if communicates:
            compiler.vet(moved=order(module, peers, movable=not compiler.reordering()).moved)
        elif _order.has_peers():
            _binary.warn(*_unseen.doubts(module))
    except Exception as error:
        return refusal(error)
    with _dynamo.handing_on():
        return compiler.compile_in_order(module, inputs) if communicates else compiler.compile(module, inputs)


def refusal(error: Exception) -> Compiled:
    """Raises an error where Dynamo cannot swallow it and run the function as it is written."""
    if torch._dynamo.config.suppress_errors:
        return functools.partial(_raise, error)
    raise error


def _next_split() -> int:
    """Counts the graphs that one trace has led to. DDP makes several."""
    trace = InstructionTranslator.current_tx().output
    split: int = getattr(trace, "lockstep_splits", 0)
    trace.lockstep_splits = split + 1
    return split


def _raise(error: Exception, *_: object) -> NoReturn:
    raise error
