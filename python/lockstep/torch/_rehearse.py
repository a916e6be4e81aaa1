"""Runs `serialize rehearse`, as from a test."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from lockstep import _binary
from lockstep._files import AnyPath
from lockstep._results import Error, Report, parse_report


def rehearse(
    script: AnyPath,
    args: Iterable[object] = (),
    *,
    ranks: int,
    ranks_per_node: int | None = None,
    seconds: float | None = None,
    memory: str | None = None,
    module: bool = False,
    python: AnyPath = sys.executable,
    env: Mapping[str, str] | None = None,
    record: AnyPath | None = None,
    allow_write: Iterable[AnyPath] = (),
    allow_network: bool = False,
    guard: bool = True,
) -> Report:
    """Runs a script as `ranks` processes on this machine's CPU, and gives a verdict on its collectives.

    `env` is added to this process's environment. Rank 0 prints to this process's standard output.
    Raises `Error` if the script cannot be started; a bad verdict, or a script that fails, does not raise.
    """
    if isinstance(args, str | bytes) or isinstance(allow_write, str | bytes | os.PathLike):
        raise TypeError("args and allow_write take a list")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = {
            "ranks": ranks, "ranks-per-node": ranks_per_node, "for": None if seconds is None else f"{seconds:f}s",
            "memory": memory, "python": os.fsdecode(python), "record": record and os.fsdecode(record), "report": report,
            "module": module, "allow-network": allow_network, "no-guard": not guard,
        }  # fmt: skip
        command = [_binary.path(), "rehearse", *_binary.flags(None, None, **options)]
        command += [f"--allow-write={os.fsdecode(path)}" for path in allow_write]
        command += ["--", os.fsdecode(script), *map(str, args)]
        try:
            done = subprocess.run(command, env={**os.environ, **(env or {})}, stderr=subprocess.PIPE, check=False)
        except (OSError, ValueError) as error:
            raise Error(f"cannot run {command[0]}: {error}") from error
        said = done.stderr.decode(errors="replace")
        if not report.exists():
            raise Error(said.strip() or f"{command[0]} ended with status {done.returncode} and no result")
        sys.stderr.write(said)
        return parse_report(json.loads(report.read_bytes()))
