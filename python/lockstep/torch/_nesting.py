"""Keeps lockstep in force where its function or graph is compiled again, with another backend.

Dynamo inlines a compiled function into its caller and ignores its backend. So a
graph with a collective that was traced inside such a function is ordered on its
way to the caller's backend. `install` wraps two of Dynamo's private methods to
do that, and to add checks to what any backend returns.
"""

import functools
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import fx
from torch._dynamo import eval_frame
from torch._dynamo.repro.after_dynamo import WrapBackendDebug

from lockstep._results import Error
from lockstep.torch import _collectives, _compile, _dynamo, _fallback, _nodes, _order
from lockstep.torch._compile import Peers
from lockstep.torch._compilers import Compiled, Compiler

_SERIALIZED = "lockstep_serialized"
_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')

# Where lockstep is in force: in these contexts of Dynamo's, in what they returned, and in what they were given.
_contexts: weakref.WeakKeyDictionary[Any, Peers] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakKeyDictionary[Any, Peers] = weakref.WeakKeyDictionary()
_functions: dict[tuple[str, str], dict[CodeType, Peers]] = defaultdict(dict)  # by file and name
_modules: dict[str, Peers] = {}  # by their ids, as Dynamo spells them


def is_ours(context: Any) -> bool:
    return context in _contexts


def mark_serialized(module: fx.GraphModule, *, moved: bool) -> None:
    """Dynamo copies the mark if it traces the module."""
    for node in filter(_collectives.is_collective, module.graph.nodes):
        custom = node.meta.get("custom", {})
        node.meta["custom"] = custom | {_SERIALIZED: moved or custom.get(_SERIALIZED, False)}


def install(backend: Callable[..., Any]) -> None:
    wrap, call_backend = eval_frame.OptimizeContext.__call__, WrapBackendDebug.__call__

    def is_lockstep(wrapped: Any) -> bool:
        inner = eval_frame.innermost_backend(wrapped)
        return getattr(inner, "compiler_fn", inner) is backend

    def wrap_function(context: Any, function: Any) -> Any:
        if is_lockstep(context.callback):
            options = getattr(eval_frame.innermost_backend(context.callback), "kwargs", {}).get("options", {})
            _contexts[context] = Peers(options.get("group"), options.get("timeout"))
        elif peers := _compiled_with(function):  # Dynamo unwraps it, and forgets its backend
            _contexts[context] = peers
        wrapper = wrap(context, function)
        if is_ours(context) and not isinstance(function, type):
            _wrappers[wrapper] = _contexts[context]
            _follow(function, _contexts[context])
        return wrapper

    def compile_graph(wrapped: Any, module: fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        call = functools.partial(call_backend, wrapped, **options)
        if is_lockstep(wrapped) or not _order.has_peers() or torch.compiler.is_exporting():
            return _compile.with_checks(lambda: call(module, inputs))
        compiler = Compiler(eval_frame.innermost_backend(wrapped), call)
        return _compile.with_checks(lambda: _compile_foreign(module, inputs, compiler))

    eval_frame.OptimizeContext.__call__ = wrap_function
    WrapBackendDebug.__call__ = compile_graph


def _compiled_with(function: Any) -> Peers | None:
    return _wrappers.get(function) if isinstance(function, FunctionType | eval_frame.OptimizedModule) else None


def _follow(function: Any, peers: Peers) -> None:
    """Notes what Dynamo will trace if it inlines a compiled function: a module, or some code."""
    if getattr(function, "__name__", None) in ("_call_impl", "_wrapped_call_impl"):
        function = getattr(function, "__self__", function)
    if isinstance(function, torch.nn.Module):
        _modules[str(id(function))] = peers
        weakref.finalize(function, _modules.pop, str(id(function)), None)
    elif isinstance(function, functools.partial):
        _follow(function.func, peers)
    elif code := getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None):
        if not code.co_filename.startswith(torch.__path__[0] + os.sep):  # many functions share PyTorch's decorators
            _functions[code.co_filename, code.co_name][code] = peers
        if hasattr(function, "__wrapped__"):
            _follow(function.__wrapped__, peers)


def _compile_foreign(module: fx.GraphModule, inputs: Sequence[Any], compiler: Compiler) -> Compiled:
    collectives = [node for graph in _nodes.graphs(module) for node in graph.nodes if _collectives.is_collective(node)]
    call = _dynamo.current_call()
    inlined = (peers for node in collectives for peers in _inlined_from(node, call.code if call else None))
    if peers := (call and _contexts.get(call.context)) or next(inlined, None):
        return _compile.compile_graph(module, inputs, peers, compiler)
    if _fallback.is_past_limit():
        compiler = Compiler.named("eager")
    marks = [custom[_SERIALIZED] for node in collectives if _SERIALIZED in (custom := node.meta.get("custom", {}))]
    if not marks:
        return compiler.compile(module, inputs)
    try:
        compiler.vet(moved=any(marks))
    except Error as error:
        return _compile.refusal(error)
    return compiler.compile_in_order(module, inputs)


def _inlined_from(node: fx.Node, traced: CodeType | None) -> Iterator[Peers]:
    """Yields the peers of each of lockstep's modules and functions that a node was traced inside."""
    modules = (key.partition("@")[0] for key in node.meta.get("nn_module_stack", ()))
    yield from (_modules[key] for key in modules if key in _modules)
    for file, line, name in _FRAME.findall(node.meta.get("stack_trace") or ""):
        for code, peers in _functions.get((file, name), {}).items():
            # The traced function itself was given this backend on purpose.
            if code is not traced and any(at == int(line) for *_, at in code.co_lines()):
                yield peers
