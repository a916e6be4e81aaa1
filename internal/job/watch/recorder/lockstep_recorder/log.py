"""Appends records to a mapped file, so that each outlives the process from the moment that it is written."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import struct
import time
from typing import Any

MAGIC = b"\x89LSTREC1"
HEADER = 16

# The types of record.
BEGIN, JOIN, GROUP, OP, STACK, ORIGIN, CALL, WAIT, DONE, LEAVE, STAND, EARLY, NOTE, EXIT, MORE = range(1, 16)
MODULE = 18

SEGMENT = 4 << 20  # past this many bytes, the next segment starts
KEPT = 8  # segments that stay if no watcher takes them away
_FIRST_SIZE = 64 << 10
_RESERVE = 1024  # for the last words, once the disk is full

_pack_call = struct.Struct("<IIIIiQ").pack_into
_pack_mark = struct.Struct("<IIiQ").pack_into
_now = time.time_ns


class Log:
    """The segments of one process. The caller holds a lock.

    Each method takes its place in the file before it calls anything, since a signal's handler may interrupt it
    and write records of its own.
    """

    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.segment = 0
        self.room = SEGMENT  # of this one
        self._fd, first = self._create(0)
        self.at = HEADER
        self._use(first)

    def _use(self, mapped: mmap.mmap) -> None:
        # One store sets the length in the header, so the watcher never reads half of it.
        self._map, self._length, self._limit = mapped, memoryview(mapped)[8:HEADER].cast("Q"), len(mapped) - _RESERVE

    def _path(self, segment: int) -> str:
        return f"{self.stem}.{segment}.rec"

    def _create(self, segment: int) -> tuple[int, mmap.mmap]:
        fd = os.open(self._path(segment), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.write(fd, MAGIC + struct.pack("<Q", HEADER))
            return fd, _extend(fd, HEADER, _FIRST_SIZE)
        except OSError:
            os.close(fd)
            raise

    def _grow(self, more: int) -> None:
        size = len(self._map)
        self._use(_extend(self._fd, size, size + more + min(size, SEGMENT // 16)))

    def next_segment(self) -> None:
        fd, fresh = self._create(self.segment + 1)
        self.write(MORE, {}, last=True)
        os.close(self._fd)
        self._fd, self.at = fd, HEADER
        self._use(fresh)
        self.segment, self.room = self.segment + 1, SEGMENT
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(self.segment - KEPT))

    def write(self, kind: int, fields: dict[str, Any], *numbers: int, last: bool = False) -> None:
        """Any numbers come before the JSON, which is then the same on all ranks, and is parsed once."""
        body = struct.pack(f"<{len(numbers)}I", *numbers) + json.dumps(fields, separators=(",", ":")).encode()
        record = struct.pack("<I", len(body) << 8 | kind) + body
        size = len(record)
        if self.at + size > self._limit and not last:
            self._grow(size)
        at = self.at
        self.at = at + size
        self._map[at : at + size] = record
        self._length[0] = self.at

    def call(self, op: int, origin: int, flags: int, step: int) -> None:
        if self.at > self._limit:
            self._grow(0)
        now = _now()
        at = self.at
        self.at = at + 28
        _pack_call(self._map, at, 24 << 8 | CALL, op, origin, flags, step, now)
        self._length[0] = self.at

    def mark(self, kind: int, back: int, value: int) -> None:
        """Writes a WAIT or a DONE for the call that `back` others have followed."""
        if self.at > self._limit:
            self._grow(0)
        now = _now()
        at = self.at
        self.at = at + 20
        _pack_mark(self._map, at, 16 << 8 | kind, back, value, now)
        self._length[0] = self.at


def _extend(fd: int, size: int, new_size: int) -> mmap.mmap:
    # A store to a hole in a file raises SIGBUS if the disk is full. A write only fails.
    while size < new_size:
        size += os.pwrite(fd, bytes(new_size - size), size)
    return mmap.mmap(fd, new_size)
