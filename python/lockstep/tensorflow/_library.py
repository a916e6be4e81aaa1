"""Changes functions. A name keeps its first definition for good, so each that changes takes a new one."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from lockstep.tensorflow._additions import Additions


def revise(library: Iterable[FunctionDef], additions: Mapping[str, Additions]) -> dict[str, FunctionDef]:
    """Edits the functions that change, and their callers. Returns those by their old names, callees first."""
    pending = {definition.signature.name: definition for definition in library}
    revised: dict[str, FunctionDef] = {}

    def visit(name: str) -> None:
        definition = pending.pop(name)
        for node in definition.node_def:
            for callee in (node.op, *(func.name for func in _funcs(node))):
                if callee in pending:
                    visit(callee)
        if name in additions:
            _edit(definition, additions[name])
        if sum(retarget(node, revised) for node in definition.node_def) or name in additions:
            digest = hashlib.sha256(definition.SerializeToString(deterministic=True)).hexdigest()[:12]
            definition.signature.name = f"{name}_lockstep_{digest}"
            revised[name] = definition

    while pending:
        visit(next(iter(pending)))
    return revised


def retarget(node: tf.compat.v1.NodeDef, revised: Mapping[str, FunctionDef]) -> bool:
    """Points a node at the revised functions, and reports whether it names any."""
    stale = [func for func in _funcs(node) if func.name in revised]
    for func in stale:
        func.name = revised[func.name].signature.name
    if node.op in revised:
        node.op = revised[node.op].signature.name
        return True
    return bool(stale)


def _funcs(node: tf.compat.v1.NodeDef) -> Iterator[Any]:
    for attr in node.attr.values():
        yield from [attr.func] if attr.HasField("func") else attr.list.func


def _edit(definition: FunctionDef, additions: Additions) -> None:
    for node in definition.node_def:
        node.input.extend("^" + name for name in additions.control_inputs.get(node.name, ()))
    definition.node_def.extend(additions.nodes)
    definition.control_ret.update(additions.control_outputs)
    definition.signature.control_output.extend(additions.control_outputs)
