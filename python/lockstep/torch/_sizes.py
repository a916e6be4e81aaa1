"""Checks the sizes of a version that was compiled without a meeting.

Each rank announces the sizes that it has compiled for. A peer that has
announced neither the same sizes nor dynamic ones cannot be sending this much.
"""

import time
from collections.abc import Iterator

import torch.distributed as dist

from lockstep._results import Error
from lockstep.torch import _board, _launches
from lockstep.torch._board import Board
from lockstep.torch._launches import Launches, Members

_ANY = "any"


def announce(root: Board, launches: Launches, *, any_size: bool = False) -> None:
    for _, names, board in _boards(root, launches):
        dynamic = any_size or any(launches[name].dynamic for name in names)
        sizes = _ANY if dynamic else _board.digest([launches[name].sizes for name in names])
        board.put(f"{sizes}/{dist.get_rank()}", None)


def check(root: Board, launches: Launches, timeout: float | None) -> None:
    """Waits for the peers that must compile for new sizes too."""
    for members, names, board in _boards(root, launches):
        sizes = [launches[name].sizes for name in names]
        if any(None in traced for traced in sizes):
            continue
        seconds = root.timeout(timeout)
        if absent := _lacking(board, members, _board.digest(sizes), time.monotonic() + seconds):
            raise Error(
                f'rank {dist.get_rank()} compiled "{names[0]}"{" and others" * (len(names) > 1)} for the new sizes '
                f"{sizes[:3]}, and waited {seconds:g} s for {_board.spell(absent)} to do the same. The ranks of a "
                "collective must pass it equal sizes: pad or drop an uneven batch. If they are slow, give a longer "
                "`timeout`."
            )


def _lacking(board: Board, members: Members, sizes: str, deadline: float) -> list[int]:
    def has_come(rank: int) -> bool:
        return board.has(f"{sizes}/{rank}") or board.has(f"{_ANY}/{rank}")

    absent = list(members)
    if not any(board.has(*(f"{kind}/{rank}" for rank in members)) for kind in (sizes, _ANY)):
        _board.wait(lambda: _board.all_come(absent, has_come), deadline)
        return [rank for rank in absent if not has_come(rank)]
    return []


def _boards(root: Board, launches: Launches) -> Iterator[tuple[Members, list[str], Board]]:
    for members, names in _launches.shares(launches).items():
        yield members, names, root.under(f"sizes/{_board.digest([members, names])}")
