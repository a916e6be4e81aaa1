"""Checks the collectives of a JAX program."""

import dataclasses
import re

import jax

from lockstep import _binary
from lockstep._results import Error, Report

__all__ = ["verify"]


def verify(lowered_or_compiled: jax.stages.Lowered | jax.stages.Compiled, *, model: str | None = None) -> Report:
    """Gives a verdict on the module that XLA will run, assuming that every process runs it.

    A lowered function is compiled first: until then it has no schedule, and
    lacks the collectives that automatic sharding adds. A module for one device
    is safe, since it has nothing to order.
    """
    compiled = lowered_or_compiled
    if isinstance(compiled, jax.stages.Lowered):
        compiled = compiled.compile()
    if not isinstance(compiled, jax.stages.Compiled):
        raise TypeError(f"expected jax.jit(f).lower(*args) or its compile(), not {type(compiled).__name__}")
    text = compiled.as_text()
    if not text:
        raise Error("this JAX backend does not show the HLO that it compiled")
    report = _binary.verify([*_binary.flags(model=model), "-"], text.encode())
    # A doubt that names a node is about a custom call, which may reach other processes by its own means.
    if report.verdict == "unknown" and _on_one_device(text) and not any(f.nodes for f in report.findings):
        safe = "safe for this module: it runs on one device, so there is nothing to order"
        return dataclasses.replace(report, verdict="safe", findings=(), text=safe)
    return report


def _on_one_device(module: str) -> bool:
    """XLA prints the counts of replicas and partitions in the header, unless they are 1."""
    header = module.partition("\n")[0]
    return all(count == "1" for count in re.findall(r"\b(?:replica_count|num_partitions)=(\d+)", header))
