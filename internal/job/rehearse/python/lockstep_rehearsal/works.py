"""The Work of a call: how it is started, how it ends, and how it is waited for.

A wait blocks the thread, even for NCCL, where it would only hold back the stream. Since every op on a tensor
then finishes as it is made, that is the same order.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from lockstep_recorder.threads import local

from . import hollow, link, streams

if TYPE_CHECKING:
    from .groups import Group

Work = torch._C._distributed_c10d.Work
_wait, _is_completed, _get_future = Work.wait, Work.is_completed, Work.get_future

# A script may count on a short timeout to pass. A longer one only stands between a hang and its report.
_LONGEST_TIMEOUT = 60.0


class Progress:
    """How far the ops of one Work have got."""

    def __init__(self, value: Any, on_gpu: bool) -> None:
        self.future, self.value, self.on_gpu = torch._C.Future([]), value, on_gpu
        self.left = 0
        self.sender = -1
        self.has_callbacks = False
        self.unseen_since: int | None = streams.synchronisations if on_gpu else None

    def landed(self, sender: int) -> None:
        self.left, self.sender = self.left - 1, sender
        if self.left:
            return
        if self.has_callbacks:  # which may make calls and wait for them, so not on the link's thread
            hollow.start_thread(self.finish)
        else:
            self.finish()

    def finish(self) -> None:
        value, self.value = self.value, None
        self.future.set_result(value)


class _Local(threading.local):
    batch: list[tuple[link.Request, Any]] | None = None
    latest: Any = None  # the Work that it has made last, which must live until PyTorch has handed it to the caller


_local = _Local()
_progress: weakref.WeakKeyDictionary[Any, Progress] = weakref.WeakKeyDictionary()


def finished(value: Any) -> Any:
    future = torch._C.Future([])
    future.set_result(value)
    return torch._C._distributed_c10d._create_work_from_future(future)


def start(group: Group, fields: dict[str, Any], data: bytes, land: Callable[..., None] | None, value: Any) -> Any:
    """Issues an op, and returns its Work. `land` takes its result, and then the Work's future has `value`."""
    request = link.Request(fields, data, land or (lambda result, data: None))
    request.call = local.thread and local.thread.waiting
    if _local.batch is not None and group.backend == "nccl":
        _local.batch.append((request, value))
        return finished(value)
    return _launch(group.lane(fields["kind"], fields.get("peer", 0)), [request], value, group.backend == "nccl")


def open_batch() -> None:
    _local.batch = []


def close_batch() -> Any:
    batch, _local.batch = _local.batch, None
    return _launch("gpu", [request for request, _ in batch], batch[-1][1], True) if batch else finished([])


def _launch(lane: str, requests: list[link.Request], value: Any, on_gpu: bool) -> Any:
    progress = Progress(value, on_gpu)
    work = torch._C._distributed_c10d._create_work_from_future(progress.future)
    _progress[work], _local.latest, progress.left = progress, work, len(requests)

    def landing(land: Callable[..., None]) -> Callable[..., None]:
        def land_and_count(result: dict[str, Any], data: bytes) -> None:
            land(result, data)
            progress.landed(result["from"])

        return land_and_count

    for request in requests:
        request.land, request.wait = landing(request.land), (lambda: _wait(work)) if on_gpu else None
    link.issue(lane, requests)
    return work


def block(work: Any) -> bool:
    """Waits with no time limit, whatever the script has set."""
    if local.thread is not None:
        local.thread.bounded = False
    return bool(_wait(work))


def _waiting(work: Any, timeout: Any = None) -> bool:
    progress, seconds = _progress.get(work), timeout.total_seconds() if timeout else 0
    if progress is None:
        return bool(_wait(work, timeout) if timeout and not _is_completed(work) else _wait(work))
    progress.unseen_since = None
    deadline = time.monotonic() + seconds
    while 0 < seconds <= _LONGEST_TIMEOUT and not _is_completed(work):
        if time.monotonic() > deadline:
            raise RuntimeError(f"Timed out waiting {seconds * 1000:.0f}ms for the operation to complete")
        time.sleep(0.002)
    return block(work)


def _polling(work: Any) -> bool:
    """A GPU's call has not finished at the first look, so that a use before its wait is found in every run."""
    progress = _progress.get(work)
    if progress is not None and progress.unseen_since == streams.synchronisations:
        progress.unseen_since = None
        return False
    return bool(_is_completed(work))


def _taking_future(work: Any) -> Any:
    progress = _progress.get(work)
    if progress is not None and progress.on_gpu:
        _wait(work)  # NCCL's future is complete at once, so its callbacks run in the caller's order
    elif progress is not None:
        progress.has_callbacks = True
    return _get_future(work)


def install() -> None:
    """The recorder wraps these in its turn, when the first group is made."""
    Work.wait, Work.is_completed, Work.get_future = _waiting, _polling, _taking_future
    Work._source_rank = Work.source_rank = lambda work: _progress[work].sender
    Work.block_current_stream = Work.synchronize = lambda work: work.wait()
