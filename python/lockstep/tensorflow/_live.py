"""Edits a live tf.Graph, which TensorFlow has only private calls for."""

import contextlib
import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.client import session
from tensorflow.python.framework import function, ops

from lockstep._results import Error
from lockstep.tensorflow import _library
from lockstep.tensorflow._wire import Changes


def operations(targets: Any) -> list[tf.Operation]:
    """Returns the operations that fetching the targets runs."""
    if isinstance(targets, Iterator | set | frozenset):
        targets = list(targets)
    found = []
    for target in tf.nest.flatten(targets):
        parts = [target] if isinstance(target, tf.Variable) else tf.nest.flatten(target, expand_composites=True)
        for part in parts:
            element = part._as_graph_element() if isinstance(part, tf.Variable) else part
            op = element if isinstance(element, tf.Operation) else getattr(element, "op", None)
            if not isinstance(op, tf.Operation):
                raise TypeError(f"a target must be a tensor or an operation of a tf.Graph, not {type(part).__name__}")
            found.append(op)
    if not found:
        raise ValueError("graph_targets is empty")
    if any(op.graph is not found[0].graph for op in found):
        raise ValueError("graph_targets are in different graphs")
    return found


def has_open_session(graph: tf.Graph) -> bool:
    """A graph does not know its sessions, but each of them refers to its class."""
    created = session._python_session_create_counter.get_cell().value()
    if not (created or session.InteractiveSession._active_session_count):
        return False  # as is usual, without a search of the whole heap
    classes = [session.BaseSession]
    for cls in classes:
        classes += cls.__subclasses__()
    sessions = (s for s in gc.get_referrers(*classes) if type(s) in classes)
    return any(getattr(s, "_graph", None) is graph and not getattr(s, "_closed", True) for s in sessions)


def apply(graph: tf.Graph, changes: Changes, revised: Mapping[str, FunctionDef]) -> None:
    """Makes all the changes, or none. New nodes and functions cannot be taken back, but nothing then runs them."""
    calls = _calls(graph, revised) if revised else []
    with _unfinalized(graph), contextlib.ExitStack() as undo:
        for definition in revised.values():
            if not graph._is_function(definition.signature.name):
                graph._add_function(function._from_definition(definition))
        with graph.as_default(), graph.control_dependencies(None):  # which also leaves any cond or loop
            for node in changes.nodes:
                _create(graph, node)
        for op, name, old, new in calls:
            undo.callback(op._set_attr, name, old)
            op._set_attr(name, new)
        controls = changes.controls | {n.name: [i[1:] for i in n.input if i[0] == "^"] for n in changes.nodes}
        for name, sources in controls.items():
            op = graph._get_operation_by_name(name)
            undo.callback(_restore_controls, op, op.control_inputs)
            op._add_control_inputs([graph._get_operation_by_name(source) for source in sources])
        undo.pop_all()


def _calls(graph: tf.Graph, revised: Mapping[str, FunctionDef]) -> list[tuple[tf.Operation, str, Any, Any]]:
    """Returns each attribute that names a revised function, with its old and new values."""
    found = []
    for op in graph.get_operations():
        if op.type in revised:
            raise Error(
                f"the collectives in {op.type} need control edges, but {op.name} has that function as its type, which "
                "a live graph cannot change. Use tf.function in place of Defun, or export it for lockstep.rewrite."
            )
        if _library.retarget(new := op.node_def, revised):
            found += [
                (op, name, old, new.attr[name]) for name, old in op.node_def.attr.items() if old != new.attr[name]
            ]
    return found


@contextlib.contextmanager
def _unfinalized(graph: tf.Graph) -> Iterator[None]:
    finalized = graph.finalized
    graph._unsafe_unfinalize()
    try:
        yield
    finally:
        if finalized:
            graph.finalize()


def _restore_controls(op: tf.Operation, controls: Sequence[tf.Operation]) -> None:
    op._remove_all_control_inputs()
    op._add_control_inputs(controls)


def _create(graph: tf.Graph, node: tf.compat.v1.NodeDef) -> None:
    """Adds a node without its control inputs, and untouched by the scopes that the caller has open."""
    inputs = [graph.get_tensor_by_name(i if ":" in i else i + ":0") for i in node.input if i[0] != "^"]
    bare = tf.compat.v1.NodeDef(name=node.name, op=node.op, device=node.device, attr=node.attr)
    graph._create_op_from_tf_operation(ops._create_c_op(graph, bare, inputs, []), compute_device=False)
