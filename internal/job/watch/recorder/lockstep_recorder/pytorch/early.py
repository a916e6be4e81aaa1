"""Finds tensors that are used before the call that works on them has been waited for.

Only calls that the program itself starts are guarded, and only their own tensors pay for it. Until the wait:

- a tensor that the call writes, and any alias that the call names, has the class Pending, which sees each op on it;
- an optimizer's step is checked against the memory that the call writes, whatever tensor stood for it;
- a tensor that the call only reads must keep its version. If a send's peer has been heard from in the meantime, the
  watcher decides whether that was an acknowledgement.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from .. import log, sites
from ..recorder import Call, Holder, Recorder
from . import ops

_MOST_GUARDED = 4096  # calls; a program that never waits leaves more
_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "backward", "__setitem__", "__repr__"}
_READS |= {"__format__", "__bool__", "__int__", "__float__", "__index__", "__array__", "__reduce_ex__"}
# If this is on, a compiled graph may do the waiting.
_graphs_wait = getattr(torch._C._distributed_c10d, "_allow_inflight_collective_as_graph_input", bool)
_no_hooks = torch._C.DisableTorchFunctionSubclass

_guards: Guards | None = None


class Guard(NamedTuple):
    written: list[weakref.ref[Any]]
    spans: list[tuple[int, int]]  # of memory, that the call writes
    read: list[tuple[weakref.ref[Any], int]]  # with their versions
    heard: list[Call]  # the latest call that has brought data from a send's peer, with what it reads intact

    def is_intact(self) -> bool:
        return all(getattr(reference(), "_version", version) == version for reference, version in self.read)


class Pending(torch.Tensor):  # type: ignore[misc]
    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        pending = [t for t in _flatten([args, list(kwargs.values())]) if type(t) is Pending]
        calls = [_owners.get(id(t)) for t in pending]
        for tensor in pending:  # the op must see the plain tensor that it would have seen
            tensor.__class__ = torch.Tensor
        if "c10d" in (getattr(function, "__module__", None) or ""):  # calls on one group follow each other
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        if _guards is not None:
            _guards.saw(getattr(function, "__name__", ""), pending, calls, result)
        return result


_owners: dict[int, Call] = {}  # by the id of a Pending tensor


def _flatten(items: Any) -> list[Any]:
    return [leaf for item in items for leaf in (_flatten(item) if isinstance(item, (list, tuple)) else [item])]


def _span(tensor: Any) -> tuple[int, int]:
    with _no_hooks():
        if tensor.layout is not torch.strided or not tensor.is_contiguous():
            return 0, 0
        return tensor.data_ptr(), tensor.data_ptr() + tensor.numel() * tensor.element_size()


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return max(a[0], b[0]) < min(a[1], b[1])


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, Pending) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


class Guards:
    def __init__(self, holder: Holder) -> None:
        global _guards
        _guards, self._holder = self, holder
        self.calls: dict[Call, None] = {}  # those that are guarded, the oldest first
        self._sends: dict[int, dict[Call, None]] = {}  # those of them that are sends, by the rank of the peer
        self._reported: set[sites.Site] = set()
        self._watches_optimizers = False

    def guard(self, call: Call, results: list[Any], operands: list[Any], kind: str) -> None:
        """Is told of every call from Python while any is guarded."""
        if kind == "barrier":  # which follows the calls before it
            for earlier in [c for c in self.calls if c.group is call.group]:
                self.release(earlier)
        for tensor in results + operands:
            if id(tensor) in _owners:
                self.release(_owners[id(tensor)])
        if not call.site.own or kind == "barrier" or call.site in self._reported:
            return
        if not all(map(_is_plain, results + operands)) or len(self.calls) >= _MOST_GUARDED or _graphs_wait():
            return
        inputs = [t for t in operands if not any(t is result for result in results)]
        # Where the input is a part of the output, the program may read that part.
        results = [r for r in results if not any(_overlap(_span(r), _span(t)) for t in inputs)]
        # Views share a version, so it only says something of a tensor that fills its storage.
        whole = [t for t in inputs if not t.is_inference() and _span(t)[1] - _span(t)[0] == _bytes_stored(t)]
        call.guards = Guard([], [_span(t) for t in results], [(weakref.ref(t), t._version) for t in whole], [])
        self.calls[call] = None
        if kind == "send" and not call.group.streamed:
            self._sends.setdefault(_rank_at(call, call.what.slot), {})[call] = None
        for tensor in results + _aliases(call.site.mentioned(), results):
            self._mark(tensor, call)
        if not self._watches_optimizers:
            self._watches_optimizers = True
            sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(self._before_step)

    def _mark(self, tensor: Any, call: Call) -> None:
        key = id(tensor)
        _owners[key] = call
        call.guards.written.append(weakref.ref(tensor, lambda _: _owners.pop(key, None)))
        tensor.__class__ = Pending

    def release(self, call: Call) -> None:
        guard, call.guards = call.guards, None
        self.calls.pop(call, None)
        if guard and call.what[0] == "send":
            self._sends.get(_rank_at(call, call.what.slot), {}).pop(call, None)
        for reference in guard.written if guard else ():
            tensor = reference()
            if tensor is not None and _owners.get(id(tensor)) is call:
                del _owners[id(tensor)]
                tensor.__class__ = torch.Tensor

    def waited(self, recorder: Recorder, call: Call) -> None:
        if call.guards and not call.guards.is_intact():
            self._report(call, "", *call.guards.heard)
        self.release(call)
        if call.group.streamed:  # one stream runs a group's calls in order
            for earlier in [c for c in self.calls if c.group is call.group and c.number < call.number]:
                self.release(earlier)

    def heard(self, call: Call, outcome: int) -> None:
        """Is told of each call that the host has waited for while any is guarded, with its outcome in the records."""
        try:
            for peer in _senders(call, outcome, self._sends) if self._sends else ():
                for sent in list(self._sends.get(peer, ())):
                    guard = sent.guards
                    if not (sent.work and sent.work()):  # nothing can wait for it any more
                        self.release(sent)
                    elif guard and guard.is_intact():
                        guard.heard[:] = [call]
        except Exception as error:
            self._holder.give_up(error)

    def saw(self, name: str, tensors: list[Any], calls: list[Call | None], result: Any) -> None:
        """Judges an op that was given pending tensors, and guards them again if it did not touch their values."""
        try:
            results = [t for t in _flatten([result]) if isinstance(t, torch.Tensor)]
            for tensor, call in zip(tensors, calls):
                if call is None or call.guards is None:
                    continue
                views = [r for r in results if type(r) is torch.Tensor and _shares_memory(r, tensor)]
                if _touches(name, bool(results), bool(views)):
                    self._report(call, name)
                    continue
                tensor.__class__ = Pending
                for view in views:
                    if view is not tensor and len(call.guards.written) < _MOST_GUARDED:
                        self._mark(view, call)
        except Exception as error:
            self._holder.give_up(error)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if torch.compiler.is_compiling() or not self.calls:
            return
        try:
            gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
            spans = sorted(_span(g) for g in gradients if g is not None and _is_plain(g))
            for call in list(self.calls):
                # The memory of a call that nobody holds may have been used again.
                if call.work and call.work() and any(_overlap(a, b) for a in call.guards.spans for b in spans):
                    self._report(call, "the optimizer's step")
        except Exception as error:
            self._holder.give_up(error)

    def _report(self, call: Call, use: str, after: Call | None = None) -> None:
        self.release(call)
        recorder, work = self._holder.recorder, call.work and call.work()
        if recorder is None or call.site in self._reported:
            return
        # The program may have waited for the whole device, and not for the Work.
        if call.group.streamed and (work is None or work.is_completed()):
            return
        if after is None:  # or it may be no fault this time
            self._reported.add(call.site)
        with recorder.lock:
            calls = {"back": recorder.back(call), **({"after": recorder.back(after)} if after else {})}
            recorder.write(log.EARLY, **calls, use=use, frames=sites.stack_of(sys._getframe()))


def _senders(call: Call, outcome: int, peers: Iterable[int]) -> list[int]:
    """Returns ranks whose data a finished call has brought: all that are among some peers, and perhaps another."""
    what, members = ops.What(*call.what), call.group.fields["members"]
    kind = ops.OPS[what.op].kind
    if kind in ("recv", "broadcast", "scatter"):
        return [_rank_at(call, outcome if outcome >= 0 else what.slot)]
    from_all = kind in ("allreduce", "allgather", "reducescatter")
    return [peer for peer in list(peers) if members is None or peer in members] if from_all else []


def _rank_at(call: Call, slot: Any) -> int:
    members = call.group.fields["members"]
    return int(slot if members is None else members[slot])


def _aliases(values: list[Any], results: list[Any]) -> list[Any]:
    """Finds the tensors for which the program passed another name, such as `t.view(-1)` or `p.grad.data`."""
    with _no_hooks():
        tensors = [v.grad if type(v) is torch.nn.Parameter else v for v in values]
    others = [t for t in tensors if _is_plain(t) and not any(t is result for result in results)]
    spans = {_span(result) for result in results} if others else set()
    return [t for t in others if _span(t) in spans and _span(t)[0]]


def _bytes_stored(tensor: Any) -> int:
    return int(tensor.untyped_storage().nbytes()) if tensor.layout is torch.strided else -1


def _shares_memory(a: Any, b: Any) -> bool:
    return bool(a.layout is b.layout is torch.strided and torch._C._is_alias_of(a, b)) or a is b


def _touches(name: str, gives_tensors: bool, gives_view: bool) -> bool:
    """Reports whether an op reads or writes the values of its operand, and not only its shape or its address."""
    if name in ("requires_grad_", "detach_", "share_memory_", "unsqueeze_", "squeeze_", "__get__", "__set__"):
        return False
    if name in _READS or (name.startswith(("_foreach_", "__i")) and name != "__iter__"):
        return True
    if name.endswith("_") and not name.endswith("__"):
        return True
    like = name.endswith(("_like", "_as")) or name.startswith("new") or name == "to"
    return gives_tensors and not gives_view and not like
