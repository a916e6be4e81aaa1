"""What tells executions of one module apart: the program's line, and the key of the loop that picks the arguments."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

from .. import operands, sites, source
from ..source import Parameter, Way

_POOLS = {"sum", "max", "min", "any", "all"}


class _Through(Way):
    """A host's value only becomes an argument by way of some function that shards it, so none hides its key."""

    def _replace(self, **changes: Any) -> Any:
        if changes.pop("computed", False):
            changes["copied"] = True
        return super()._replace(**changes)


class _Execution(source.CallText):
    """Any argument of the call may be what the collectives move, and so may the array whose method it is."""

    def _given(self) -> list[ast.expr]:
        call = self.call
        given = [a.value if isinstance(a, ast.Starred) else a for a in (*call.args, *(k.value for k in call.keywords))]
        given = [a for a in given if not isinstance(a, ast.Constant)]
        return [call.func.value] if isinstance(call.func, ast.Attribute) and not given else given

    def text(self, node: ast.expr) -> str:
        return ", ".join(map(ast.unparse, self._given()))

    def arguments(self, parameters: list[Parameter]) -> list[tuple[ast.expr, Way]]:
        given, way = self._given(), parameters[0].way
        # Unlike a dict, which JAX sorts, a list of its values keeps the order in which it was filled.
        lists = [ast.Call(ast.Name("stack"), [a], []) for a in given if isinstance(a, (ast.Call, ast.ListComp))]
        return [(a, way) for a in (*given, *lists)]

    def pools(self) -> bool:
        """Reports whether the results of a loop's turns are added up, so that their order may not matter."""
        return any(
            (isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", "") in _POOLS)
            for node in self.path[:-1]
        )

    def carries_state(self) -> bool:
        """Reports whether it is like `w = update(w, batch)`, to which each process may bring any batch."""
        statement = self._statement()
        if not isinstance(statement, ast.Assign):
            return False
        targets = [e for t in statement.targets for e in getattr(t, "elts", [t])]
        state = {ast.unparse(t) for t in targets if isinstance(t, (ast.Name, ast.Attribute))}
        state -= {name.id for loop in self.loops for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
        return any(ast.unparse(a) in state for a in self.call.args)


def inspect(site: sites.Site, frame: FrameType, rooted: bool) -> None:
    site.chosen = len(site.frames)
    text = 0 in site.texts and source.find(frame.f_code.co_filename, frame.f_lineno, (), sites.end_of(frame))
    if text:
        execution = site.texts[0] = _Execution(text.filename, text.path)
        if not execution.carries_state():
            frames = list(sites.frames_from(frame))
            operands.follow(site, frames, [Parameter("*", None, _Through(copied=execution.pools()))], in_place=True)
            operands.add_owner(site, frames)
    if rooted:  # the source and the others may call from different lines, and pass different things
        site.chosen, site.variable = 0, ""
