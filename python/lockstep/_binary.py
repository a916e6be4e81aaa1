"""Runs the serialize binary. A child process keeps the Go runtime out of trainers that fork."""

import json
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lockstep._results import Error, LockstepWarning, Plan, Report, UnsafeError, parse_error, parse_plan, parse_report

_JSON_VERSION = 1
_NOT_THE_CALLER = ("lockstep", "torch", "contextlib")


def path(*, search: bool = True) -> str:
    """Returns the wheel's binary or, for a package run from a checkout, the one that a search of the path finds."""
    bundled = Path(__file__).with_name("bin") / ("serialize.exe" if sys.platform == "win32" else "serialize")
    if bundled.exists():
        return str(bundled)
    if search and (found := shutil.which("serialize")):
        return found
    raise Error(f"there is no serialize binary at {bundled}{' or on the path' * search}; install the lockstep wheel")


def flags(
    ops: Mapping[str, str] | None = None, groups: Mapping[str, Iterable[int]] | None = None, **options: object
) -> list[str]:
    """Spells options as flags, leaving out those that are None."""
    return [
        *(f"--op={name}={kind}" for name, kind in (ops or {}).items()),
        *(f"--group={name}={','.join(map(str, ranks))}" for name, ranks in (groups or {}).items()),
        *(f"--{name}={value}" for name, value in options.items() if value is not None),
    ]


def verify(args: Sequence[str], stdin: bytes = b"") -> Report:
    return parse_report(_checked(_decoded(_run(["verify", "--json", *args], stdin))))


def rewrite(args: Sequence[str], stdin: bytes = b"") -> Plan:
    return parse_plan(_rewrite(args, stdin))


def rewrite_additions(graph: bytes, args: Sequence[str]) -> tuple[Plan, dict[str, Any]]:
    """Returns the plan for a TensorFlow graph, and the list of what to add to it."""
    result = _rewrite([*args, "--additions", "-"], graph)
    return parse_plan(result), result["additions"]


def ask(args: Sequence[str], request: object) -> dict[str, Any]:
    """Returns a command's result for a request in JSON. It may be a refusal, which `accepted` raises."""
    return _decoded(_run(args, json.dumps(request).encode()))


def accepted(result: dict[str, Any]) -> dict[str, Any]:
    """Raises if a result is an error, or a verdict in place of a plan."""
    if "verdict" in _checked(result):
        raise UnsafeError(result["text"], parse_report(result))
    return result


def waves(graph: bytes, args: Sequence[str]) -> str:
    done = _run(["waves", *args, "-"], graph)
    if done.returncode != 0:
        raise _failure(done)
    return done.stdout.decode()


def warn(*messages: str) -> None:
    """Warns at the line that called into lockstep, or into PyTorch's compiler."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, LockstepWarning, stacklevel=level)


def _rewrite(args: Sequence[str], stdin: bytes) -> dict[str, Any]:
    return accepted(_decoded(_run(["rewrite", "--json", *args], stdin)))


def _run(args: Sequence[str], stdin: bytes) -> subprocess.CompletedProcess[bytes]:
    binary = path()
    try:
        return subprocess.run([binary, *args], input=stdin, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot run {binary}: {error}") from error


def _decoded(done: subprocess.CompletedProcess[bytes]) -> dict[str, Any]:
    try:
        result = json.loads(done.stdout)
    except ValueError:
        raise _failure(done) from None
    # A verdict explains an exit status, but a plan from a command that then failed may not have been written.
    if not isinstance(result, dict) or (done.returncode != 0 and not result.keys() & {"verdict", "error"}):
        raise _failure(done)
    if result.get("version") != _JSON_VERSION:
        raise Error(f"{done.args[0]} answers in version {result.get('version')} of its JSON, not {_JSON_VERSION}")
    return result


def _checked(result: dict[str, Any]) -> dict[str, Any]:
    if "error" in result:
        raise parse_error("\n".join([result["text"], *(f"note: {note}" for note in result["notes"])]), result["error"])
    warn(*result.get("notes", ()))
    return result


def _failure(done: subprocess.CompletedProcess[bytes]) -> Error:
    """Passes on whatever a command that gave no JSON has printed."""
    message = done.stderr.decode(errors="replace").strip()
    return Error(message or f"{done.args[0]} ended with status {done.returncode} and no result")
