"""Leaves and reads notes for the other ranks in a process group's store."""

import contextlib
import hashlib
import json
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch.distributed as dist

from lockstep._results import Error

_LONGEST_DEFAULT_WAIT = 300.0
_LISTED_RANKS = 8


class Board:
    """The keys that start with one name.

    It does not keep its group alive: a store that outlived the group would hold the port that the next one needs.
    """

    def __init__(self, group: dist.ProcessGroup | None, name: str = "lockstep/") -> None:
        group = dist.group.WORLD if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise Error(f"rank {dist.get_rank()} is not a member of the group that it was given")
        self._group, self.name = weakref.ref(group), name

    @property
    def group(self) -> dist.ProcessGroup | None:
        """Returns the group, or None once it is destroyed."""
        group = self._group()
        return group if group in dist.distributed_c10d._world.pg_map else None

    @property
    def _store(self) -> dist.Store:
        return dist.distributed_c10d._get_process_group_store(self._group())

    def under(self, folder: str) -> "Board":
        return Board(self._group(), f"{self.name}{folder}/")

    def timeout(self, given: float | None) -> float:
        return given or min(self._store.timeout.total_seconds() or _LONGEST_DEFAULT_WAIT, _LONGEST_DEFAULT_WAIT)

    def count(self, key: str) -> int:
        return int(self._store.add(self.name + key, 1))

    def has(self, *keys: str) -> bool:
        return bool(self._store.check([self.name + key for key in keys]))

    def put(self, key: str, value: object) -> None:
        self._store.set(self.name + key, zlib.compress(json.dumps(value).encode()))

    def get(self, key: str) -> Any:
        return json.loads(zlib.decompress(self._store.get(self.name + key)))

    def delete(self, key: str) -> None:
        self._store.delete_key(self.name + key)

    def settle(self, key: str, text: str, over: str = "") -> str:
        """Writes `text` if the key is unset or holds `over`, and returns what it then holds."""
        return str(self._store.compare_set(self.name + key, over, text).decode())

    def settled(self, key: str) -> str:
        """Returns what `settle` wrote, or an empty string."""
        return str(self._store.get(self.name + key).decode()) if self.has(key) else ""


def wait(done: Callable[[], bool], deadline: float) -> bool:
    """Reports whether `done` came true before the deadline.

    It polls, since a store's own wait holds the connection that NCCL's
    watchdog shares, and cannot be interrupted.
    """
    pause = 0.002
    while not done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause := min(2 * pause, 0.25))
    return True


def all_come(absent: list[int], has_come: Callable[[int], bool]) -> bool:
    """Drops ranks from `absent` until one has not come, so that a poll asks the store about few of them."""
    while absent and has_come(absent[-1]):
        absent.pop()
    return not absent


@contextlib.contextmanager
def reaching() -> Iterator[None]:
    """Turns the loss of the store into an `Error`."""
    try:
        yield
    except dist.DistError as error:
        cause = str(error).partition("\n")[0]
        raise Error(f"rank {dist.get_rank()} lost the process group's store while agreeing: {cause}") from error


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def spell(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _LISTED_RANKS} more" if len(ranks) > _LISTED_RANKS else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_LISTED_RANKS]))}{more}"
