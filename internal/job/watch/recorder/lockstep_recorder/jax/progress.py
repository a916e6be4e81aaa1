"""How far the devices have got, and which threads wait for them.

A launch may block until its collectives end, or return at once. Then the program blocks later, wherever it needs a
result. So one result of each recent call is kept, and is asked whether it is ready. Devices run calls in order.
"""

from __future__ import annotations

import collections
import linecache
import re
import time
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from .. import sites
from ..recorder import Call, Group
from .modules import Module

_MOST_CALLS = 64
_MOST_BYTES = 64 << 10  # of a result that is kept alive
_COMPILING = ("compiler.py", "compilation_cache.py", "distributed.py")
_WAITS_FOR_ELSE = re.compile(r"\b(sleep|input|read|recv|accept|select|poll|acquire|wait|system|blocking_)\w*\(")
# A process is idle if it has used less than this share of a core for so many seconds.
_IDLE_SHARE, _IDLE_SECONDS = 0.05, 2


class Progress:
    def __init__(self) -> None:
        self._launched: collections.deque[tuple[Group, Any]] = collections.deque(maxlen=_MOST_CALLS)
        self.can_tell_idle = True  # all work is done by this process's own threads, and none of it sleeps
        self._sample = time.monotonic(), 0.0
        self._idle = False

    def launched(self, call: Call, module: Module, results: Sequence[Any]) -> None:
        if module.smallest is None:
            sizes = [(x.nbytes, i) for i, x in enumerate(results) if hasattr(x, "_arrays")]
            module.smallest, module.light = min(sizes)[1] if sizes else -1, bool(sizes) and min(sizes)[0] <= _MOST_BYTES
        result = results[module.smallest] if 0 <= module.smallest < len(results) else None
        self._launched.append((call.group, result if module.light or result is None else weakref.ref(result)))

    def unfinished(self) -> list[Group]:
        """Returns the group of each call that has been launched, and may not have finished."""
        groups: list[Group] = []
        sure = 1  # nothing shows that the latest has finished, if its result is gone
        for group, result in reversed(list(self._launched)):
            ready = _is_ready(result)
            if ready:
                break
            groups.append(group)
            sure = sure if ready is None else len(groups)
        return groups[:sure]

    def behind(self, launching: list[Call]) -> list[dict[str, int]]:
        """Says nothing of a group without such calls, since an older one may have lost its result."""
        counts = collections.Counter([*self.unfinished(), *(call.group for call in launching)])
        return [{"group": group.id, "calls": n} for group, n in counts.items()]

    def tick(self) -> None:
        now, used = time.monotonic(), time.process_time() - time.thread_time()
        then, before = self._sample
        if now - then >= _IDLE_SECONDS:
            self._sample, self._idle = (now, used), used - before < _IDLE_SHARE * (now - then)

    def waits(self, top: FrameType, launching: int | None, still: bool) -> dict[str, Any]:
        """Says why a thread that stays at one instruction cannot go on. It may be in the launch of a call."""
        fields: dict[str, Any] = {} if launching is None else {"waits": [launching]}
        if (fields or (still and _may_need_a_result(top))) and self.unfinished():
            fields["device"] = True
        surely = launching is not None or any(_is_ready(result) is False for _, result in list(self._launched))
        if fields and surely and self._idle and self.can_tell_idle:
            fields["idle"] = True
        return fields


def _is_ready(result: Any) -> bool | None:
    result = result() if isinstance(result, weakref.ref) else result
    try:
        return None if result is None or result.is_deleted() else bool(result.is_ready())
    except RuntimeError:  # it has just been donated
        return None


def _may_need_a_result(top: FrameType) -> bool:
    """NumPy and the fast path wait without a frame of their own, so most lines of the program may."""
    file = top.f_code.co_filename
    role = sites.role_of(file)
    if role == sites.FRAMEWORK:
        return not file.endswith(_COMPILING)
    return role != sites.RUNTIME and not _WAITS_FOR_ELSE.search(linecache.getline(file, top.f_lineno or 0))
