"""Orders the collectives of live TensorFlow graphs and functions."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from lockstep import _binary
from lockstep._files import AnyPath
from lockstep._results import Error, Plan
from lockstep.tensorflow import _additions, _export, _functions, _library, _live

__all__ = ["serialize", "serialize_allreduce_ops"]


def serialize_allreduce_ops(
    graph_targets: Any,
    serialize_inputs: bool = True,
    print_dag: bool | AnyPath = False,
    *,
    policy: str | None = None,
    store: str | None = None,
    rank: int | None = None,
    ranks: int | None = None,
    timeout: float | None = None,
    ops: Mapping[str, str] | None = None,
    steps: Iterable[Any] | None = None,
) -> Plan:
    """Adds control edges to the live graph, so that all ranks launch its collectives in one order.

    `graph_targets` are the tensors and operations that one `Session.run`
    fetches, in any nesting. `serialize_inputs` also chains the ops that produce
    the collectives' inputs. `print_dag` prints the graph's waves, to a file if
    it is a path. `ops` maps custom op types to kinds, such as "allreduce".

    No edge gives one of the targets, or another output of the graph, a new feed
    or a new change of state. Where that leaves no order, list in `steps` what each
    `Session.run` fetches; only those lists are then guarded.

    Ranks agree on one order through the `store` at a URL, or else the launcher's.
    This is `rank` of `ranks` (by default, as the launcher says), and waits `timeout`
    seconds for the others. With no store, or `store="none"`, it orders by key, and
    the plan's `condition` says what that rests on. On any error the graph is as it was.

    Call it once the graph is complete, gradients included. It raises inside a `tf.function`, and if a session
    has already run the graph, since neither would see the edges. A function, branch or loop body that needs
    edges is copied under a new name; the callers of a legacy `Defun` cannot be pointed at a copy, so that
    raises too.
    """
    targets = _live.operations(graph_targets)
    graph = targets[0].graph
    if graph.building_function:
        raise Error(
            "these targets are inside a tf.function, whose definition would not keep the edges; "
            "pass its concrete function to lockstep.tensorflow.serialize"
        )
    peers = _peers(store, rank, ranks, timeout)
    # Shapes are slow to export, and matter only to a reader or beside another rank's.
    encoded = _export.encode(graph, shapes=bool(print_dag or store or "MASTER_ADDR" in os.environ))
    exported = _export.Export(encoded, _live.collections(targets, steps))
    if print_dag:
        # Only other ranks may use some of the ops. The rewrite refuses those that none does.
        own = {op.type for op in graph.get_operations()}
        own |= {node.op for function in exported.library() for node in function.node_def}
        waves = _binary.waves(exported.data, _binary.flags({t: k for t, k in (ops or {}).items() if t in own}))
        if isinstance(print_dag, str | bytes | os.PathLike):
            Path(os.fsdecode(print_dag)).write_text(waves, encoding="utf-8")
        else:
            sys.stdout.write(waves)

    chain = "both" if serialize_inputs else "collectives"
    flags = [*_binary.flags(ops, policy=policy, chain=chain), *peers]
    plan, to_graph, to_functions = _additions.plan(exported.data, flags)
    if plan.edges and _live.has_run(graph):
        raise Error(
            "a tf.Session has already run this graph, and would never see the new edges. "
            "Call this before the first Session.run, or close that session and create another afterwards."
        )
    # A filter may turn a warning into an error, so they come before the edit.
    _binary.warn(*plan.warnings)
    _live.apply(graph, to_graph, _library.revise(exported.library(), to_functions) if to_functions else {})
    return plan


def serialize(
    concrete_function: tf.types.experimental.ConcreteFunction,
    *,
    policy: str | None = None,
    store: str | None = None,
    rank: int | None = None,
    ranks: int | None = None,
    timeout: float | None = None,
    ops: Mapping[str, str] | None = None,
) -> tf.types.experimental.ConcreteFunction:
    """Returns a function that computes the same, and launches its collectives in one order.

    That includes those of the functions, branches and loops that it calls. The
    one given is not changed. The options are those of `serialize_allreduce_ops`.

    The result shares the variables. A function that XLA compiles draws a warning, since XLA makes its own
    order.
    """
    if not isinstance(concrete_function, tf.types.experimental.ConcreteFunction):
        raise TypeError(f"expected f.get_concrete_function(...), not {type(concrete_function).__name__}")
    peers = _peers(store, rank, ranks, timeout)
    caller = _functions.caller(concrete_function).SerializeToString()
    exported = _export.Export(caller, {"lockstep_step_call": [_functions.CALL]})
    plan, _, to_functions = _additions.plan(exported.data, [*_binary.flags(ops, policy=policy), *peers])
    _binary.warn(*plan.warnings)
    if not to_functions:
        return concrete_function
    return _functions.rebuild(concrete_function, _library.revise(exported.library(), to_functions))


def _peers(store: str | None, rank: int | None, ranks: int | None, timeout: float | None) -> list[str]:
    if store is None and (rank, ranks) != (None, None):
        raise ValueError("rank and ranks go with a store")
    return _binary.flags(store=store, rank=rank, ranks=ranks, timeout=None if timeout is None else f"{timeout:f}s")
