"""What the text of a program says about a call: the branches that lead to it, and the loop that picks its operand.

Calls that look alike are told apart by the key of their loop:

    for name, total in totals.items():
        dist.all_reduce(total)            # ranks must agree on the order of the names

But ranks may rightly go through their data in any order:

    for task in my_tasks:
        dist.all_reduce(loss_on(task))    # nothing says that the tasks should be the same

So a key counts only if it selects the operand, or if the result is stored under it.
"""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
import zlib
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_JUMPS = (ast.Continue, ast.Break, ast.Return)
_CONVERTERS = {"float", "int", "list", "tuple", "sorted", "reversed", "set", "sum", "len"}
_ALIASES = {"view", "detach", "flatten", "reshape", "contiguous", "parameters", "buffers", "values", "get"}
_CONVERSIONS = {"to", "cuda", "cpu", "float", "double", "clone"}
_PACKERS = {"tensor", "as_tensor", "stack", "cat", "array"}
_WRAPPERS = {"enumerate", "list", "tuple", "sorted", "reversed", "tqdm"}
_TRAINS = re.compile("backward|^step$|_step$|train_")
_MOST_LINKS = 8  # of assignments between a loop's variable and an operand


class Key(NamedTuple):
    """How to read a loop's key from a frame."""

    variable: str
    numbers: bool = False  # whether a number counts, and not only a string
    # If set, the variable is an item of the container with this dotted name, and the key is its name there.
    container: tuple[str, ...] = ()
    # If set, the variable is the container's first name, and the operand holds all its items, in their order.
    whole: bool = False


class Way(NamedTuple):
    """How an operand comes from a variable."""

    indexed: bool = False  # the variable is an index
    copied: bool = False  # the operand is a new tensor with its value
    pooled: bool = False  # its elements were added up, or the like, so their order is lost
    computed: bool = False  # it went through a function that may do anything

    @property
    def intact(self) -> bool:
        """Is true if each element of the operand stands for one of the variable."""
        return not (self.indexed or self.pooled or self.computed)


class Parameter(NamedTuple):
    """A parameter from which a function takes an operand."""

    name: str
    position: int | None
    way: Way


class Gradient(NamedTuple):
    """A variable whose gradient is the operand."""

    variable: str


class Loop(NamedTuple):
    target: ast.expr
    over: ast.expr
    node: Any  # the statement, or the whole comprehension


@functools.lru_cache(maxsize=16)
def _parse(filename: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the file's syntax, which the user has seen already
            return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError, RecursionError):
        return None


def read_ahead(filename: str) -> None:
    """Works out what any call in a file will need, so that processes that are forked later share it."""
    tree = _parse(filename)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.For):
            _called(node)


@functools.lru_cache(maxsize=None)
def orders_threads_by_hand(filename: str) -> bool:
    """Reports whether a file may order threads by means that leave no trace, such as a flag that is polled."""
    tree = _parse(filename)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.While) and not isinstance(node.test, ast.Constant):
            if any(isinstance(s, ast.Pass) or "sleep" in _called(s) for s in node.body):
                return True
        elif isinstance(node, ast.While) and len(node.body) <= 2:
            ends = any(isinstance(n, (ast.Break, ast.Return)) for n in ast.walk(node))  # or it waits for nothing
            if ends and "sleep" in _called(node):
                return True
    return bool(tree and _called(tree) & {"acquire", "SimpleQueue", "Pipe", "pipe", "socketpair", "locked"})


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


@functools.lru_cache(maxsize=64)  # each call in a loop asks about that loop
def _called(node: ast.AST) -> set[str]:
    return {_name(n) for n in ast.walk(node) if isinstance(n, ast.Call)}


def _names(node: ast.AST) -> list[str]:
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name)]


def _dotted(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute):
        outer = _dotted(node.value)
        return (*outer, node.attr) if outer else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _spans(node: Any, line: int) -> bool:
    if hasattr(node, "lineno"):
        return bool(node.lineno <= line <= node.end_lineno)
    return any(_spans(child, line) for child in ast.iter_child_nodes(node))


def _calls_at(node: ast.AST, line: int, path: list[ast.AST]) -> Iterator[list[ast.AST]]:
    """Yields the path to each call that spans a line, outermost first."""
    path = [*path, node]
    if isinstance(node, ast.Call):
        yield path
    for child in ast.iter_child_nodes(node):
        if _spans(child, line):
            yield from _calls_at(child, line, path)


@functools.lru_cache(maxsize=4096)
def find(filename: str, line: int, callees: tuple[str, ...], end: Any = None) -> CallText | None:
    """Finds the call on a line. Of several, it takes the one that ends at a line and column, or else by its callee."""
    tree = _parse(filename)
    paths: list[Any] = list(_calls_at(tree, line, [])) if tree else []
    paths = [p for p in paths if end in (None, (p[-1].end_lineno, p[-1].end_col_offset))]
    if not paths:
        return None
    path = next((p for callee in callees for p in paths if _name(p[-1]) == callee), paths[0])
    start = max(i for i, node in enumerate(path) if i == 0 or isinstance(node, _FUNCTIONS))
    return CallText(filename, path[start:])


class CallText:
    """A call, with all that encloses it up to its function."""

    def __init__(self, filename: str, path: list[Any]) -> None:
        self.filename, self.path = filename, path
        self.call: ast.Call = path[-1]
        self.loops: list[Loop] = []  # the innermost first
        for node, child in reversed(list(zip(path, path[1:]))):
            if isinstance(node, ast.For) and child in node.body:
                self.loops.append(Loop(node.target, node.iter, node))
            elif isinstance(node, _COMPREHENSIONS) and not isinstance(child, ast.comprehension):
                self.loops += [Loop(g.target, g.iter, node) for g in reversed(node.generators)]
        self.branches = list(self._branches())
        self.counter = self._counter()
        self.trains = bool(self.loops) and _trains(self.loops[0])  # each turn of its loop is a training step

    def _blocks(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Yields each node of the path, the next one, and the statements before that one in its block."""
        for node, child in zip(self.path, self.path[1:]):
            blocks = (getattr(node, field, None) for field in ("body", "orelse", "finalbody"))
            block = next((b for b in blocks if isinstance(b, list) and child in b), [child])
            yield node, child, block[: block.index(child)]

    def _branches(self) -> Iterator[tuple[int, int]]:
        """Yields the decisions on the way to the call, and the arm that each took.

        Two calls are alternatives if they differ in one. What follows a loop is an alternative to its body,
        since one rank may run out of data and keep the others company from there.
        """
        for node, child, before in self._blocks():
            for earlier in before:
                if isinstance(earlier, (ast.For, ast.While)):
                    yield earlier.lineno, 1
                elif isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _JUMPS):
                    yield _decision(earlier.test, False)
                elif isinstance(earlier, ast.Try):
                    yield earlier.lineno, 0
            if isinstance(node, (ast.If, ast.IfExp)) and child is not node.test:
                yield _decision(node.test, child in node.body if isinstance(node, ast.If) else child is node.body)
            elif isinstance(node, (ast.For, ast.While)):
                yield node.lineno, int(child in node.orelse)
            elif isinstance(node, ast.Try):
                yield node.lineno, node.handlers.index(child) + 1 if child in node.handlers else 0
            elif child in getattr(node, "cases", ()):
                yield node.lineno, node.cases.index(child)

    def picks(self) -> bool:
        """Reports whether a condition picks the function to call, as in `(f if c else g)(x)`."""
        callee = self.call.func
        if isinstance(callee, ast.Name) and not any(callee.id in _names(loop.target) for loop in self.loops):
            value = next((s.value for s in reversed(self._assignments(callee))), None)
            # A variable that may hold a new object, as in `DDP(model) if c else model`, need not pick other code.
            return isinstance(value, ast.IfExp) and bool(_dotted(value.body) and _dotted(value.orelse))
        return isinstance(callee, ast.IfExp)

    def _assignments(self, name: ast.Name) -> list[ast.Assign]:
        return [
            s
            for _, _, before in self._blocks()
            for s in before
            if isinstance(s, ast.Assign) and s.lineno < name.lineno and (name.id,) in map(_dotted, s.targets)
        ]

    def _counter(self) -> str | None:
        """Returns the variable that counts the steps of the training loop around the call."""
        for loop in self.loops:
            if isinstance(loop.over, ast.Call) and _name(loop.over) in ("range", "enumerate") and _trains(loop):
                # Ranks that share out `range(rank, n, size)` count differently, and are in step all the same.
                strided = len(loop.over.args) == 3 and not isinstance(loop.over.args[0], ast.Constant)
                return None if strided else next(iter(_names(loop.target)), None)
        return None

    def arguments(self, parameters: list[Parameter]) -> list[tuple[ast.expr, Way]]:
        """Returns what the call passes for some parameters of its callee."""
        found = []
        for p in parameters:
            found += [(k.value, p.way) for k in self.call.keywords if k.arg == p.name]
            for i, arg in enumerate(self.call.args):
                if i == p.position or isinstance(arg, ast.Starred) or p.name == "*":
                    found.append((arg, p.way))
        return found

    def may_pass(self, keyword: str, position: int) -> bool:
        """Reports whether the call may pass anything but False for a parameter, which is not before a position."""
        passed = [k.value for k in self.call.keywords if k.arg in (keyword, None)]
        passed += [a for i, a in enumerate(self.call.args) if i >= position or isinstance(a, ast.Starred)]
        return any(getattr(value, "value", None) is not False for value in passed)

    def mentioned(self) -> list[str]:
        """Returns the variables from which the call's arguments are made."""
        return [name for node in (*self.call.args, *self.call.keywords) for name in _names(node)]

    def text(self, node: ast.expr) -> str:
        line = linecache.getline(self.filename, node.lineno).encode()
        return line[node.col_offset : node.end_col_offset].decode(errors="replace").strip()

    def sources(self, node: Any, way: Way, links: int = 0) -> Iterator[Key | Gradient | Parameter]:
        """Follows an operand back to the keys of loops, to gradients, and to the function's parameters."""
        if isinstance(node, ast.Name):
            if links < _MOST_LINKS:
                yield from self._binding(node, way, links + 1)
            return
        if way.intact and _dotted(node)[1:] == ("grad",):
            yield Gradient(_dotted(node)[0])
        packed = _packed(node) if way.intact else ()
        if packed:
            yield Key(packed[0], container=packed, whole=True)
        for part, how in _parts(node, way):
            yield from self.sources(part, how, links)

    def _binding(self, name: ast.Name, way: Way, links: int) -> Iterator[Key | Gradient | Parameter]:
        loop = next((loop for loop in self.loops if name.id in _names(loop.target)), None)
        assigned = self._assignments(name)
        if assigned and (loop is None or (isinstance(loop.node, ast.For) and assigned[-1].lineno > loop.node.lineno)):
            yield from self.sources(assigned[-1].value, way, links)
        elif loop is not None:
            key = self._key(loop, name.id, way)
            if not (key and key.container):  # a name in a container is the whole truth only if no outer loop picks it
                yield from [key] if key else self.sources(loop.over, way, links)
            else:
                yield from [*self.sources(loop.over, way, links), key]
        elif isinstance(self.path[0], _FUNCTIONS):
            signature = self.path[0].args
            names = [a.arg for a in signature.posonlyargs + signature.args if a.arg not in ("self", "cls")]
            if name.id in names:
                yield Parameter(name.id, names.index(name.id), way)
            elif name.id in [a.arg for a in signature.kwonlyargs]:
                yield Parameter(name.id, None, way)
            elif signature.vararg and name.id == signature.vararg.arg:
                yield Parameter("*", None, way)

    def _key(self, loop: Loop, variable: str, way: Way) -> Key | None:
        target, over, method = _unwrapped(loop)
        if method == "range" or _trains(loop) or not _names(target):
            return None
        key = _names(target)[0]
        if method in ("values", "parameters", "buffers"):
            container = _container(over)
            return Key(key, container=container) if container and way == Way() else None
        paired = (method == "items" or method.startswith("named_")) and isinstance(target, ast.Tuple)
        if not way.computed and (paired or (way.indexed and variable == key)):
            # The result lands under the key, or else the program must pair it with the key again.
            if not way.copied:
                return Key(key, numbers=True)
            if _names(loop.node).count(key) > 1 + way.indexed and not self._only_totals(loop, key):
                return Key(key)
        return Key(key) if self._stores_under(loop, key) else None

    def items(self) -> Iterator[tuple[Key, tuple[str, ...]]]:
        """Yields the key of each loop that picks from a dict, with the dotted name of the item or else of the dict."""
        for loop in self.loops:
            target, over, method = _unwrapped(loop)
            names = _names(target)
            if method == "range" or _trains(loop) or not names:
                continue
            if method == "values" and _container(over):
                yield Key(names[0], container=_container(over)), (names[0],)
            elif method == "items" and len(names) == 2:
                yield Key(names[0]), (names[1],)
            for node in ast.walk(self.call):
                if isinstance(node, ast.Subscript) and _names(node.slice) == names[:1] and _dotted(node.value):
                    yield Key(names[0]), _dotted(node.value)

    def _statement(self) -> Any:
        """Returns the statement that holds the call, or the lambda."""
        return next((node for node in reversed(self.path) if isinstance(node, ast.stmt)), self.path[0])

    def _only_totals(self, loop: Loop, key: str) -> bool:
        """Reports whether the loop adds up its results, as with `total += count`, and pairs none with its key."""
        statement = self._statement()
        results = set(_names(statement)) - {key}
        simple = (s for s in ast.walk(loop.node) if isinstance(s, (ast.Assign, ast.AugAssign, ast.Expr)))
        uses = [s for s in simple if s.lineno >= statement.lineno and results & set(_names(s))]
        totals = any(isinstance(s, ast.AugAssign) and isinstance(s.op, ast.Add) for s in uses)
        return totals and not any(key in _names(s) for s in uses)

    def _stores_under(self, loop: Loop, key: str) -> bool:
        if isinstance(loop.node, ast.DictComp):
            return key in _names(loop.node.key)
        statement = self._statement()
        results = set(_names(statement)) - {key}
        for s in ast.walk(loop.node):
            if isinstance(s, ast.Assign) and s.lineno >= statement.lineno and results & set(_names(s.value)):  # noqa: SIM102
                if any(isinstance(t, ast.Subscript) and key in _names(t.slice) for t in s.targets):
                    return True
        return False


def _unwrapped(loop: Loop) -> tuple[ast.expr, ast.expr, str]:
    """Returns a loop's target and source without the likes of `enumerate`, and the function that the source calls."""
    target, over = loop.target, loop.over
    while isinstance(over, ast.Call) and over.args and _name(over) in _WRAPPERS:
        if _name(over) == "enumerate" and isinstance(target, ast.Tuple):
            target = target.elts[-1]
        over = over.args[0]
    return target, over, _name(over) if isinstance(over, ast.Call) else ""


def _container(over: ast.expr) -> tuple[str, ...]:
    return _dotted(getattr(getattr(over, "func", None), "value", over))


def may_train(code: CodeType) -> bool:
    """Reports whether a function takes a training step. The name `step` alone may well be that of a counter."""
    return any("backward" in name or name.startswith("train_") for name in code.co_names)


def _trains(loop: Loop) -> bool:
    return any(_TRAINS.search(name) for name in _called(loop.node))


def _decision(test: Any, taken: bool) -> tuple[int, int]:
    """Numbers a condition so that `if x` and `if not x` are arms of one decision."""
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, taken = test.operand, not taken
    text = ast.dump(test)
    if isinstance(test, ast.Compare):
        for negative, positive in ("NotEq()", "Eq()"), ("IsNot()", "Is()"), ("NotIn()", "In()"), ("GtE()", "Lt()"):
            if negative in text:
                text, taken = text.replace(negative, positive), not taken
    return zlib.crc32(text.encode()), int(taken)


def _packed(node: Any) -> tuple[str, ...]:
    """Returns the dict whose values an expression packs, as `torch.stack(list(totals.values()))` does."""
    if not (isinstance(node, ast.Call) and _name(node) in _PACKERS and node.args):
        return ()
    items = node.args[0]
    if isinstance(items, ast.Call) and _name(items) in ("list", "tuple") and items.args:
        items = items.args[0]
    elif isinstance(items, ast.ListComp) and len(items.generators) == 1:
        items = items.generators[0].iter
    if isinstance(items, ast.Call) and _name(items) in ("values", "items", "keys"):
        items = getattr(items.func, "value", items)
    return _dotted(items)


def _parts(node: Any, way: Way) -> Iterator[tuple[Any, Way]]:
    """Yields the expressions from which another takes its value."""
    copied, indexed = way._replace(copied=True), way._replace(indexed=True)
    if isinstance(node, ast.Subscript):
        yield from ((node.slice, indexed), (node.value, way))
    elif isinstance(node, ast.Call):
        name, owner = _name(node), getattr(node.func, "value", None)
        copied = copied._replace(pooled=way.pooled or name not in _CONVERSIONS)
        if (name in _CONVERTERS and owner is None) or _dotted(node.func)[:1] in (("torch",), ("jnp",), ("np",)):
            yield from ((arg, copied) for arg in node.args)
        elif name == "getattr" and len(node.args) > 1:
            yield node.args[1], indexed
        else:
            if owner is not None:
                yield owner, way if name in _ALIASES or name.endswith("_") else copied
            yield from ((arg, indexed if name == "get" else way._replace(computed=True)) for arg in node.args)
    elif isinstance(node, (ast.BinOp, ast.UnaryOp)):
        yield from ((child, copied) for child in ast.iter_child_nodes(node))
    elif not isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        yield from ((child, way) for child in ast.iter_child_nodes(node))
