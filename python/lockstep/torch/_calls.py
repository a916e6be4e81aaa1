"""Checks, call by call, that ranks have picked versions of a function with the same collectives."""

from typing import NamedTuple

import torch.distributed as dist

from lockstep.torch import _board
from lockstep.torch._board import Board

# Keys are reused after this many calls, which is more than one rank can run ahead of a peer in their collectives.
_WINDOW = 1024
_LISTED = 3


class Pick(NamedTuple):
    """What a version launches among one set of ranks."""

    digest: str
    text: str


def pick(names: list[str], order: str) -> Pick:
    """`order` tells apart versions that may launch the same collectives in different orders."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return Pick(_board.digest([names, order]), "; ".join(names[:_LISTED]) + more)


class Calls:
    """One set of ranks' calls of a function.

    The first rank to make a call writes down its pick, and the others compare
    theirs with it before they launch anything. So no rank waits for another.
    """

    def __init__(self, board: Board) -> None:
        self._board, self._rank = board, dist.get_rank()
        self._count = 0
        self._last = [""] * _WINDOW

    def rival(self, own: Pick) -> tuple[int, str] | None:
        """Counts a call. Returns the rank that came first, and what it launches, if its pick was another."""
        slot = self._count % _WINDOW
        self._count += 1
        note = f"{self._count} {self._rank} {own.digest} {own.text}"
        self._last[slot] = self._board.settle(str(slot), note, over=self._last[slot])
        count, rank, digest, text = self._last[slot].split(" ", 3)
        return (int(rank), text) if digest != own.digest and int(count) == self._count else None
