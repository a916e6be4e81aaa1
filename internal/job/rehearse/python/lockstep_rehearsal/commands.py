"""Notices when the script runs nvidia-smi, since a shell reports a failure by no error that could be seen."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from typing import Any

from . import detours, marks, smi, streams

# The program as it is named, and its arguments up to a redirection or the next command.
_CALL = re.compile(r"([\w./-]*\bnvidia-smi)(?![\w.-])(.*?)(?=\s\d>|[|;&<>)`\n]|$)")


def _check(command: Any, env: Any, stand_in: str) -> None:
    text = " ".join(map(str, command)) if isinstance(command, (list, tuple)) else str(command)
    for program, arguments in _CALL.findall(re.sub("['\"]", "", text)):
        if not detours.own_caller():
            return
        found = shutil.which(program, path=os.pathsep.join(os.get_exec_path(env)))
        if found == stand_in and smi.answer(arguments.split(), streams.gpus) is not None:
            marks.note_read()
        else:
            detours.give_up(RuntimeError(f"a rehearsal cannot answer `{program}{arguments.rstrip()}`"), "gpu")


def install(stand_in: str) -> None:
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(stand_in), *os.get_exec_path()])
    start, system = subprocess.Popen.__init__, os.system

    @functools.wraps(start)
    def starting(self: Any, args: Any, *more: Any, **options: Any) -> None:
        _check(args, options.get("env"), stand_in)
        start(self, args, *more, **options)

    @functools.wraps(system)
    def running(command: Any) -> int:
        _check(command, None, stand_in)
        return system(command)

    subprocess.Popen.__init__, os.system = starting, running  # type: ignore[method-assign]
