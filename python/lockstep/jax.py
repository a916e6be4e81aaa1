"""Checks the collectives of a JAX program."""

import jax

from lockstep import _binary
from lockstep._results import Error, Report

__all__ = ["verify"]


def verify(lowered_or_compiled: jax.stages.Lowered | jax.stages.Compiled, *, model: str | None = None) -> Report:
    """Gives a verdict on the module that XLA will run, assuming that every process runs it.

    A lowered function is compiled first: until then it has no schedule, and
    lacks the collectives that automatic sharding adds.
    """
    compiled = lowered_or_compiled
    if isinstance(compiled, jax.stages.Lowered):
        compiled = compiled.compile()
    if not isinstance(compiled, jax.stages.Compiled):
        raise TypeError(f"expected jax.jit(f).lower(*args) or its compile(), not {type(compiled).__name__}")
    text = compiled.as_text()
    if not text:
        raise Error("this JAX backend does not show the HLO that it compiled")
    return _binary.verify([*_binary.flags(model=model), "-"], text.encode())
