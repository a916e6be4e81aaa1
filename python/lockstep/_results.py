"""What the binary's JSON becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["safe", "racy", "deadlock", "mismatch", "unknown"]


@dataclass(frozen=True)
class Node:
    """A node on one rank."""

    rank: int
    name: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, or one reason for doubt. Its `code` is stable where its wording is not.

    A `secondary` one may only follow from an earlier one. `step` is empty unless the graph has several.
    """

    kind: str
    code: str
    message: str
    advice: str
    nodes: tuple[Node, ...]
    evidence: Mapping[str, Any] = field(hash=False, repr=False)
    step: str = ""
    secondary: bool = False
    omitted: int = 0


@dataclass(frozen=True)
class Suspect:
    """A rank to look at first."""

    rank: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """A verdict and its evidence. It prints as `serialize verify` does, and is true only if safe."""

    verdict: Verdict
    ranks: int
    nodes: int
    collectives: int
    findings: tuple[Finding, ...]
    suspects: tuple[Suspect, ...]
    notes: tuple[str, ...]
    assumptions: tuple[str, ...]
    omitted: int = 0
    condition: str = ""
    extent: str = ""
    skipped: tuple[str, ...] = ()
    obstacle: Finding | None = None  # of a refusal: why no order was found, if the verdict does not say
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return self.verdict == "safe"

    def check(self) -> "Report":
        """Returns the report if the verdict is safe, and else raises `UnsafeError`."""
        if not self:
            raise UnsafeError(self.text, self)
        return self


@dataclass(frozen=True)
class Edge:
    """An added control edge: on `rank`, `target` now follows `source`."""

    rank: int
    source: str
    target: str
    scope: str = ""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The edges that fix one order. It prints as `serialize rewrite` does."""

    edges: tuple[Edge, ...]
    order: tuple[str, ...]
    digest: str
    proved: bool
    condition: str = ""
    extent: str = ""
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    assumptions: tuple[str, ...]
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Error(Exception):
    """Lockstep could not do what was asked, and changed nothing.

    `code`, `advice` and `evidence` are as in a `Finding`. They are empty if the error has only its text.
    """

    def __init__(
        self, *args: object, code: str = "", advice: str = "", evidence: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(*args)
        self.code = code
        self.advice = advice
        self.evidence: Mapping[str, Any] = evidence or {}


class UnsafeError(Error):
    """The job is at fault, as `report` shows. The code is that of its obstacle, or else of its gravest finding."""

    report: Report

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)  # both, so that it pickles
        self.report = report
        if cause := report.obstacle or next(iter(report.findings), None):
            self.code, self.advice, self.evidence = cause.code, cause.advice, cause.evidence

    def __str__(self) -> str:
        return str(self.args[0])


class LockstepWarning(UserWarning):
    """A result rests on something that lockstep could not check."""


def _finding(data: Mapping[str, Any]) -> Finding:
    return Finding(
        kind=data["kind"],
        code=data["code"],
        message=data["message"],
        advice=data["advice"],
        nodes=tuple(Node(n["rank"], n["name"]) for n in data["nodes"]),
        evidence=data["evidence"],
        step=data.get("step", ""),
        secondary=data.get("secondary", False),
        omitted=data.get("omitted", 0),
    )


def parse_error(text: str, data: Mapping[str, Any]) -> Error:
    return Error(text, code=data.get("code", ""), advice=data.get("advice", ""), evidence=data.get("evidence"))


def parse_report(data: Mapping[str, Any]) -> Report:
    return Report(
        verdict=data["verdict"],
        ranks=data["ranks"],
        nodes=data["nodes"],
        collectives=data["collectives"],
        findings=tuple(map(_finding, data["findings"])),
        suspects=tuple(Suspect(s["rank"], s["reason"]) for s in data["suspects"]),
        notes=tuple(data["notes"]),
        assumptions=tuple(data["assumptions"]),
        omitted=data.get("omitted", 0),
        condition=data.get("condition", ""),
        extent=data.get("extent", ""),
        skipped=tuple(data.get("skipped", ())),
        obstacle=_finding(data["obstacle"]) if "obstacle" in data else None,
        text=data["text"],
    )


def parse_plan(data: Mapping[str, Any]) -> Plan:
    return Plan(
        edges=tuple(Edge(e["rank"], e["from"], e["to"], e.get("scope", "")) for e in data["edges"]),
        order=tuple(data["order"] or ()),
        digest=data["digest"],
        proved=data["proved"],
        condition=data.get("condition", ""),
        findings=tuple(map(_finding, data["findings"])),
        warnings=tuple(data["warnings"]),
        extent=data.get("extent", ""),
        notes=tuple(data.get("notes", ())),
        skipped=tuple(data.get("skipped", ())),
        assumptions=tuple(data["assumptions"]),
        text=data["text"],
    )
