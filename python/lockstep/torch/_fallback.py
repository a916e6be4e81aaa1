"""Watches the functions whose graphs communicate, since Dynamo may decide on one rank alone to run them eagerly.

Dynamo tells a backend nothing of that, so `install` wraps two of its private functions.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._dynamo import convert_frame, eval_frame, trace_rules
from torch._dynamo.types import FrameAction

from lockstep import _binary
from lockstep.torch import _dynamo
from lockstep.torch._board import Board
from lockstep.torch._dynamo import Call
from lockstep.torch._versions import Function


class _Watch(NamedTuple):
    code: CodeType  # kept alive, since its id is the key
    backend: Any
    function: Function
    communicates: bool  # or else it leads, across a graph break, to code that does


# Ranks' agreements outlast torch.compiler.reset, which one rank may call alone.
_watches: dict[int, list[_Watch]] = defaultdict(list)
_functions: weakref.WeakKeyDictionary[Any, list[Function]] = weakref.WeakKeyDictionary()  # by Dynamo's context
_skipped: dict[int, list[_Watch]] = defaultdict(list)  # the code that this rank has come to run eagerly
_spared: Any = None  # the id of the compilation under way, if it is past the recompile limit


def watch(call: Call, group: dist.ProcessGroup | None) -> Function:
    """Returns the function that the graph being compiled is a part of."""
    codes, members = [call.code, *call.broken[::-1]], Board(group).group
    known = (w.function for code in codes for w in _watching(call, code) if w.function.root.group is members)
    function = next(known, None) or Function(call.name, group)
    for code in codes:
        if (found := _Watch(code, call.backend, function, code is call.code)) not in _watches[id(code)]:
            _watches[id(code)].append(found)
    if call.context not in _functions:
        _functions[call.context] = []
        # First, since Dynamo does not undo the earlier hooks when one raises.
        call.context.enter_exit_hooks.insert(0, functools.partial(_check_stance, _functions[call.context]))
    if function not in _functions[call.context]:
        _functions[call.context].append(function)
    return function


def is_watched(call: Call | None) -> bool:
    return bool(call and _watching(call, call.code))


def is_in_eager_code(call: Call) -> bool:
    """Dynamo goes on to compile what skipped code calls, but the peers that did not skip it will not meet over that."""
    return any(_watching(call, code, _skipped) for code in call.eager)


def is_past_limit() -> bool:
    """Reports whether the graph being compiled is one that Dynamo would have left to eager code."""
    return bool(_spared and _spared == _dynamo.compile_id())


def install() -> None:
    exceeds, handle_skip = convert_frame.exceeds_recompile_limit, convert_frame.CatchErrorsWrapper._handle_skip

    def exceeds_limit(cache_size: Any, compile_id: Any) -> Any:
        global _spared
        exceeded, limit = exceeds(cache_size, compile_id)
        endless = compile_id.frame_compile_id >= torch._dynamo.config.accumulated_recompile_limit
        _spared = compile_id if limit == "recompile_limit" and not endless and _spare() else None
        return (False, "") if _spared else (exceeded, limit)

    def handle_result(self: Any, result: Any, frame: Any) -> Any:
        if _watches and result.guarded_code is None and (call := _dynamo.current_call(frame.f_code)):
            _check_skip(call, result, frame)
        return handle_skip(self, result, frame)

    convert_frame.exceeds_recompile_limit = exceeds_limit
    convert_frame.CatchErrorsWrapper._handle_skip = handle_result


def _watching(call: Call, code: CodeType, among: dict[int, list[_Watch]] = _watches) -> list[_Watch]:
    return [w for w in among.get(id(code), ()) if w.function.root.group and w.backend == call.backend]


def _spare() -> bool:
    """Reports whether to go on tracing past the recompile limit, where Dynamo would fall back without an error."""
    config, call = torch._dynamo.config, _dynamo.current_call()
    if not call or not is_watched(call) or call.context.fullgraph or config.fail_on_recompile_limit_hit:
        return False
    _binary.warn(
        f"{call.name} is past Dynamo's recompile limit of {config.recompile_limit}. To keep its collectives in order, "
        f"up to {config.accumulated_recompile_limit} versions are still traced, and then run without optimization. "
        "TORCH_LOGS=recompiles shows what varies."
    )
    return True


def _check_skip(call: Call, result: Any, frame: Any) -> None:
    """Dynamo is about to run a frame eagerly, and may never ask about its code again."""
    if result.frame_exec_strategy.recursive_action != FrameAction.DEFAULT:
        for found in _watching(call, call.code):
            found.function.run_eagerly(
                "Dynamo has stopped compiling it",
                "Remove the cause of its recompiles, which TORCH_LOGS=recompiles shows, or raise "
                "torch._dynamo.config.accumulated_recompile_limit.",
            )
    functions = [found.function for found in _watching(call, call.code) if found.communicates]
    # What was one graph now breaks, and this frame may hold the collectives that the graph did.
    once_whole = [w.function for code in call.broken for w in _watching(call, code) if w.function.was_whole]
    reason = str(result.skip_reason).partition("\n")[0]
    empty = "No ops traced" in reason
    if once_whole and not (empty or trace_rules.check(call.code)) and convert_frame.has_tensor_in_frame(frame):
        functions += once_whole
    for function in functions:
        function.run_eagerly(
            f"Dynamo has skipped {call.code.co_name} ({reason})",
            "Compile it with fullgraph=True, which shows what is in the way.",
        )
        _skipped[id(call.code)].append(_Watch(call.code, call.backend, function, True))


def _check_stance(functions: list[Function]) -> Callable[[], None]:
    stance = eval_frame._stance
    if stance.backend is not None or stance.stance in ("force_eager", "eager_on_recompile"):
        for function in functions:
            function.run_eagerly(
                f"the compiler's stance is {stance.stance if stance.backend is None else 'to force another backend'}",
                'Call it under the stance "default" or "fail_on_recompile".',
            )
    return _nothing


def _nothing() -> None:
    """Dynamo calls what a hook returns once the function has run."""
