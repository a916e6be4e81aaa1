"""Before 3.12, Python shows errors only to a tracer, which is slow. So there the script's own handlers show them."""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_HOOK = "__lockstep_caught__"


class _Showing(ast.NodeTransformer):
    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, _statement(f"{_HOOK}()", node))
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        """Its manager may swallow the error, as contextlib.suppress does."""
        self.generic_visit(node)
        block = _statement(f"try: pass\nexcept Exception: {_HOOK}(); raise", node)
        block.body, node.body = node.body, [block]
        return node


def _statement(text: str, at: ast.AST) -> Any:
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


def compiled(source: bytes, path: str) -> CodeType:
    tree = _Showing().visit(ast.parse(source, path)) if hasattr(builtins, _HOOK) else source
    return compile(tree, path, "exec", dont_inherit=True)


def install(is_own: Callable[[str, str], bool], show: Callable[[Any], None]) -> None:
    """`is_own` picks the script's modules by their name and file, and `show` is given each error that they catch."""
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def getting(self: Any, name: str) -> Any:
        return compiled(self.get_data(self.path), self.path) if is_own(name, self.path) else get_code(self, name)

    loader.get_code = getting  # type: ignore[assignment, method-assign]
    setattr(builtins, _HOOK, lambda: show(sys.exc_info()[1]))
