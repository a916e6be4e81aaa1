"""Edits a live tf.Graph, which TensorFlow has only private calls for."""

import contextlib
import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session, session
from tensorflow.python.framework import c_api_util, function, ops

from lockstep._results import Error
from lockstep.tensorflow import _library
from lockstep.tensorflow._additions import Additions


def operations(targets: Any, what: str = "graph_targets") -> list[tf.Operation]:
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
        raise ValueError(f"{what} is empty")
    if any(op.graph is not found[0].graph for op in found):
        raise ValueError(f"the members of {what} are in different graphs")
    return found


def collections(targets: Sequence[tf.Operation], steps: Iterable[Any] | None) -> dict[str, list[str]]:
    """Returns the collections by which the binary learns what is fetched."""
    if steps is None:
        return {"lockstep_targets": [op.name for op in targets]}
    if isinstance(steps, Mapping):
        steps = steps.values()
    elif not isinstance(steps, list | tuple | Iterator):
        raise TypeError(f"steps must be a list with the fetches of each Session.run, not {type(steps).__name__}")
    listed = [operations(step, "a step") for step in steps]
    if any(step[0].graph is not targets[0].graph for step in listed):
        raise ValueError("steps and graph_targets are in different graphs")
    if not set(targets) <= {op for step in listed for op in step}:
        listed.append(list(targets))
    return {f"lockstep_step_{i}": [op.name for op in step] for i, step in enumerate(listed, 1)}


def has_run(graph: tf.Graph) -> bool:
    """Reports whether an open session has taken its copy of the graph, which it does in its first run."""
    return any(map(_holds_a_copy, _open_sessions(graph)))


def _open_sessions(graph: tf.Graph) -> list[session.BaseSession]:
    """A graph does not know its sessions, but each of them refers to its class."""
    created = session._python_session_create_counter.get_cell().value()
    if not (created or session.InteractiveSession._active_session_count):
        return []  # as is usual, without a search of the whole heap
    classes = [session.BaseSession]
    for cls in classes:
        classes += cls.__subclasses__()
    sessions = (s for s in gc.get_referrers(*classes) if type(s) in classes)
    return [s for s in sessions if getattr(s, "_graph", None) is graph and not getattr(s, "_closed", True)]


def _holds_a_copy(opened: session.BaseSession) -> bool:
    """Asks for a node that cannot exist. Only a session that has no graph yet complains of that instead."""
    options = config_pb2.CallableOptions(target=["no such node"]).SerializeToString()
    with contextlib.suppress(tf.errors.OpError), c_api_util.tf_buffer(options) as buffer:
        try:
            pywrap_tf_session.TF_SessionMakeCallable(opened._session, buffer)
        except tf.errors.InvalidArgumentError as error:
            return "not created" not in error.message
    return True


def apply(graph: tf.Graph, additions: Additions, revised: Mapping[str, FunctionDef]) -> None:
    """Makes all the changes, or none. New nodes and functions cannot be taken back, but nothing then runs them."""
    calls = _calls(graph, revised) if revised else []
    with _unfinalized(graph), contextlib.ExitStack() as undo:
        for definition in revised.values():
            if not graph._is_function(definition.signature.name):
                graph._add_function(function._from_definition(definition))
        with graph.as_default(), graph.control_dependencies(None):  # which also leaves any cond or loop
            for node in additions.nodes:
                _create(graph, node)
        for op, name, old, new in calls:
            undo.callback(op._set_attr, name, old)
            op._set_attr(name, new)
        into_new_nodes = {n.name: [i[1:] for i in n.input if i[0] == "^"] for n in additions.nodes}
        for name, sources in (additions.control_inputs | into_new_nodes).items():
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
