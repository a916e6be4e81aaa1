"""The commands that take graph files."""

import os
from collections.abc import Iterable, Mapping

from lockstep import _binary
from lockstep._results import Plan, Report

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def verify(
    paths: AnyPath | Iterable[AnyPath],
    *,
    steps: Iterable[str | Iterable[str]] = (),
    model: str | None = None,
    ops: Mapping[str, str] | None = None,
    groups: Mapping[str, Iterable[int]] | None = None,
) -> Report:
    """Gives a verdict on a job's files, as `serialize verify` does.

    Each of `steps` names the nodes that are fetched together. `ops` maps custom
    op types to kinds, and `groups` gives the members that the files omit.
    Raises `Error` if the files cannot be read; a bad verdict does not raise.
    """
    return _binary.verify([*_binary.flags(ops, groups, model=model), *_targets(steps), *_inputs(paths)])


def rewrite(
    paths: AnyPath | Iterable[AnyPath],
    out: AnyPath,
    *,
    policy: str | None = None,
    chain: str = "collectives",
    steps: Iterable[str | Iterable[str]] = (),
    model: str | None = None,
    ops: Mapping[str, str] | None = None,
    groups: Mapping[str, Iterable[int]] | None = None,
    store: str | None = None,
) -> Plan:
    """Writes the files to `out` with control edges added, as `serialize rewrite` does.

    Given one rank's file, it agrees with the other ranks through `store`, or else
    the launcher's; with `store="none"` it never does.
    Raises `UnsafeError`, and writes nothing, if edges cannot make the job safe.
    """
    flags = _binary.flags(ops, groups, model=model, policy=policy, chain=chain, store=store, output=_literal(out))
    plan = _binary.rewrite([*flags, *_targets(steps), *_inputs(paths)])
    _binary.warn(*plan.warnings)
    return plan


def _targets(steps: Iterable[str | Iterable[str]]) -> list[str]:
    listed = [steps] if isinstance(steps, str) else steps
    return ["--target=" + (step if isinstance(step, str) else ",".join(step)) for step in listed]


def _inputs(paths: AnyPath | Iterable[AnyPath]) -> list[str]:
    return [_literal(p) for p in ([paths] if isinstance(paths, str | bytes | os.PathLike) else paths)]


def _literal(path: AnyPath) -> str:
    """Keeps a path from being read as a flag, or as standard input."""
    name = os.fsdecode(path)
    return os.path.join(os.curdir, name) if name.startswith("-") else name
