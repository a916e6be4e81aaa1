"""Prints the Python package's promises, one a line, without importing any framework."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def function(name: str, node: ast.FunctionDef) -> Iterator[str]:
    args = node.args
    positional = args.posonlyargs + args.args
    required = len(positional) - len(args.defaults) + sum(default is None for default in args.kw_defaults)
    yield f"{name}() needs {required}"
    yield from (f"{name}({place}: {arg.arg})" for place, arg in enumerate(positional))
    yield from (f"{name}(*: {arg.arg})" for arg in args.args + args.kwonlyargs)


def promises(name: str, node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield from function(name, node)
    elif isinstance(node, ast.ClassDef):
        yield f"{name} class({', '.join(map(ast.unparse, node.bases))})"
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                yield from function(f"{name}.{member.name}", member)
            elif isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
                yield f"{name}.{ast.unparse(member.target)}"


def find(root: Path, module: ast.Module, name: str) -> ast.stmt:
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and node.module and any(alias.name == name for alias in node.names):
            source = root.joinpath(*node.module.split(".")).with_suffix(".py")
            return find(root, ast.parse(source.read_text()), name)
    raise LookupError(name)


def main(root: Path) -> None:
    for path in (root / "lockstep").rglob("*.py"):
        module = ast.parse(path.read_text())
        package = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for node in module.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                for name in ast.literal_eval(node.value):
                    print(*promises(f"{package}.{name}", find(root, module, name)), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
