"""A rank of a made-up framework, on the real recorder: rank.py RANK SIZE ACTION...

Its calls move nothing, so the actions say when they block.
"""

from __future__ import annotations

import os
import resource
import signal
import sys
import time

from lockstep_recorder import recorder as recording

holder = recording.Holder(recording.Framework())


def describe(what: tuple[str, int]) -> dict[str, object]:
    kind, number = what
    if kind == "recv":
        return {"name": kind, "kind": kind, "peer": number}
    return {"name": kind, "kind": kind, "tensors": [{"dtype": "float32", "shape": [number]}]}


def call(group: recording.Group, kind: str, number: int, blocks: bool = False) -> None:
    try:
        if holder.recorder is not None:
            issued = holder.recorder.issue(sys._getframe(1), group, (kind, number), describe)
            holder.recorder.wait(issued)
            while blocks:
                time.sleep(60)
            holder.recorder.done(issued, recording.FINISHED)
    except OSError as error:
        holder.give_up(error)


def main(rank: str, size: str, *actions: str) -> None:
    recorder = holder.start()
    assert recorder is not None
    recorder.join("job", int(rank), int(size))
    world = recorder.group("0", None)
    for action in actions:
        verb, _, number = action.partition("=")
        if verb == "sum":
            call(world, "allreduce", int(number))
        elif verb == "sums":
            for _ in range(int(number)):
                call(world, "allreduce", 1)
        elif verb == "recv":
            call(world, "recv", int(number), blocks=True)
        elif verb == "sleep":
            time.sleep(float(number))
        elif verb == "disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(number), int(number)))
        elif verb == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        elif verb == "spool":
            print("spool", sum(f.stat().st_size for f in os.scandir(os.environ["LOCKSTEP_SPOOL"])), flush=True)
        elif verb == "raise":
            raise KeyError
        else:
            print(action, flush=True)


main(*sys.argv[1:])
