"""The hooks that see each execution before it is launched.

The first call of a jitted function goes through Python, where `ExecuteReplicated` launches it. JAX then hands C++ a
tuple that describes the executable, and later calls never enter Python. Two things in that tuple call back, though:

    the layout of an argument    if the argument has another, Python is asked to convert it. This is before the launch.
    the tree of the results      its nodes are rebuilt by Python. This is after the launch.

So an executable that communicates gets a `Tap` for the layout of its last argument, and a `Results` for its tree. Its
other arguments stay in C++, and other executables are not touched.

This module is loaded while JAX is half imported, so it imports none of JAX until it is needed.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any


class Listener:
    """Is told of executions. A `module` is whatever `module_of` returned. No method may raise."""

    def module_of(self, executable: Any) -> Any:
        """Is asked once for each ExecuteReplicated. Returns None if its executions are of no interest."""

    def choose(self, module: Any, args: Sequence[Any]) -> Sequence[int]:
        """Returns the positions of the arguments that `before` wants to see, in order."""
        return ()

    def before(self, module: Any, chosen: dict[int, Any]) -> None: ...

    def after(self, module: Any, results: Sequence[Any]) -> None: ...

    def failed(self, module: Any, error: BaseException) -> None:
        """Is only called on the slow path."""

    def bypassed(self) -> None:
        """Tells that an executable ran, and was not seen."""


class Tap:
    """Stands in for the layout of one argument."""

    __slots__ = "chosen", "devices", "index", "last", "layout", "watched"
    alien: Any = None  # a layout that no array has

    def __init__(self, watched: Watched, index: int, last: bool, layout: Any, devices: int) -> None:
        self.watched, self.index, self.last, self.layout, self.devices = watched, index, last, layout, devices
        self.chosen = index in watched.chosen

    def _to_xla_layout(self, dtype: Any) -> Any:
        return self.alien


class Results:
    """A node that only ever exists in a tree's definition. Rebuilding it gives the real tree."""

    def __init__(self, watched: Watched, tree: Any) -> None:
        self.watched, self.tree = watched, tree


class Watched:
    __slots__ = "chosen", "listener", "module"

    def __init__(self, listener: Listener, module: Any) -> None:
        self.listener, self.module = listener, module
        self.chosen: Sequence[int] = ()


class _Local(threading.local):
    listener: Listener | None = None  # in place of the process's

    def __init__(self) -> None:
        self.chosen: dict[int, Any] = {}  # the arguments so far of the call that is being launched


class Dispatch:
    def __init__(self, pxla: Any) -> None:
        self._pxla = pxla
        self.listener = Listener()
        self.local = _Local()
        self.taps = True  # if not, executables that communicate are kept off the fast path
        self._seen: dict[int, Watched | None] = {}  # by the id of XLA's executable, while that lives
        self._array: Any = None
        self._converts = hasattr(pxla, "cc_shard_arg")
        if self._converts:  # each jitted function keeps the one that it was made with
            pxla.cc_shard_arg = self._converter(pxla.cc_shard_arg)

    def install(self) -> None:
        """Sets the other hooks, once JAX is imported."""
        from jax._src import api, array, lib, tree_util

        pxla, self._array, self._registry = self._pxla, array.ArrayImpl, tree_util.dispatch_registry
        Tap.alien = lib.xla_client.Layout([63])
        tree_util.register_pytree_node(Results, lambda r: ([0] * r.tree.num_leaves, r), _rebuild)
        pxla.ExecuteReplicated.__call__ = self._slow_path(pxla.ExecuteReplicated.__call__)
        pxla.MeshExecutableFastpathData = self._fast_path(pxla.MeshExecutableFastpathData, self._tap)
        if hasattr(api, "_PmapFastpathData"):  # until JAX 0.8, pmap had a path of its own
            api._PmapFastpathData = self._fast_path(api._PmapFastpathData, lambda data, watched: None)

    def _watched(self, executable: Any) -> Watched | None:
        key = id(executable.xla_executable)
        if key not in self._seen:
            listener = self.local.listener or self.listener
            module = listener.module_of(executable)
            self._seen[key] = None if module is None else Watched(listener, module)
            weakref.finalize(executable, self._seen.pop, key, None)
        return self._seen.get(key)

    def _slow_path(self, launch: Any) -> Any:
        @functools.wraps(launch)
        def launching(executable: Any, *args: Any) -> Any:
            try:
                watched = self._watched(executable)
                kept = [x for i, x in enumerate(args) if i in executable.kept_var_idx] if watched else []
            except (AttributeError, TypeError):
                watched = None
                (self.local.listener or self.listener).bypassed()
            if watched is None:
                return launch(executable, *args)
            listener, module = watched.listener, watched.module
            watched.chosen = listener.choose(module, kept)
            listener.before(module, {i: kept[i] for i in watched.chosen})
            try:
                results = launch(executable, *args)
            except BaseException as error:
                listener.failed(module, error)
                raise
            listener.after(module, results)
            return results

        return launching

    def _fast_path(self, describe: Any, change: Callable[[Any, Watched], Any]) -> Any:
        """Wraps the maker of the tuple. Where that is None, calls go on through Python."""

        def describing(*args: Any, **kwargs: Any) -> Any:
            data = describe(*args, **kwargs)
            try:
                watched = self._seen[id(data.xla_executable)]
            except (AttributeError, KeyError):
                (self.local.listener or self.listener).bypassed()
                return data
            return data if watched is None else change(data, watched)

        return describing

    def _tap(self, data: Any, watched: Watched) -> Any:
        if not (self.taps and self._converts and data.in_device_local_layouts):
            return None
        layouts = list(data.in_device_local_layouts)
        last = len(layouts) - 1
        for i in {*watched.chosen, last}:
            layouts[i] = Tap(watched, i, i == last, layouts[i], len(data.in_shardings[i].device_set))
        _, tree = self._registry.flatten(Results(watched, data.out_pytree_def))
        return data._replace(in_device_local_layouts=layouts, out_pytree_def=tree)

    def _converter(self, convert: Any) -> Any:
        local = self.local

        def converting(x: Any, sharding: Any, tap: Any, *more: Any) -> Any:
            if type(tap) is not Tap:
                return convert(x, sharding, tap, *more)
            fits = type(x) is self._array and tap.layout is None and x.sharding.num_devices == tap.devices
            converted = x if fits else convert(x, sharding, tap.layout, *more)
            if tap.chosen:
                local.chosen[tap.index] = x
            if tap.last:
                watched, chosen = tap.watched, local.chosen
                local.chosen = {}
                watched.listener.before(watched.module, chosen)
            return converted

        return converting


def _rebuild(node: Results, results: Sequence[Any]) -> Any:
    node.watched.listener.after(node.watched.module, results)
    return node.tree.unflatten(results)
