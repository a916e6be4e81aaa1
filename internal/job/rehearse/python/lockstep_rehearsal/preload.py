"""Does once, before the fork, what every rank would otherwise do for itself."""

from __future__ import annotations

import ast
import atexit
import contextlib
import functools
import importlib
import importlib.machinery
import os
import pkgutil
import sys
import warnings
import weakref
from types import CodeType
from typing import Any

from lockstep_recorder import recorder, sites, source

from . import detours, handlers, link

# A library is only listed if importing it starts no thread, and keeps no rank but those that `tell_rank` mends.
LIBRARIES = {
    "torch", "torchvision", "torchaudio", "torchmetrics", "torchdata", "numpy", "scipy", "pandas", "sklearn", "einops",
    "transformers", "accelerate", "safetensors", "tokenizers", "datasets", "diffusers", "peft", "timm",
    "lightning", "pytorch_lightning", "lightning_fabric",
}  # fmt: skip

# PyTorch imports these when they are first needed, as by any optimizer, and that takes seconds.
_LATE = ["torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor", "torch.distributed.checkpoint"]
_LATE += ["torch.profiler._cupti_monitor", "numpy.random", "encodings.idna"]
# Without a network, these would try again and again.
_OFFLINE = [("huggingface_hub", "HF_HUB_OFFLINE", "1"), ("wandb", "WANDB_MODE", "offline")]
_MOST_FILES = 2000


def prepare(plan: dict[str, Any]) -> None:
    detours.prepare(plan, LIBRARIES)
    program = Program()
    if plan["module"]:
        program.follow(plan["script"], ["__main__"])
    else:
        program.read(plan["script"], "")
    os.environ.update(program.settings)
    for library, name, value in _OFFLINE if plan["offline"] else ():
        if importlib.machinery.PathFinder.find_spec(library):
            os.environ.setdefault(name, value)
    torch_c10d = importlib.import_module("torch.distributed.distributed_c10d")
    recorder.Framework.rehearsed = True
    # PyTorch's own modules must see the machine as it is, and all others as it is made to seem.
    _import([(name, []) for name in _LATE] + [i for i in program.imports if i[0].partition(".")[0] == "torch"])
    from . import (
        autocast,
        checkpoints,
        collectives,
        commands,
        cuda,
        devices,
        groups,
        hollow,
        kernels,
        marks,
        reducer,
        replicas,
        tools,
    )  # fmt: skip

    marks.install(plan["real_bytes"])
    for part in devices, groups, collectives, checkpoints, hollow, kernels, autocast, reducer, replicas, tools:
        part.install()
    cuda.install(plan["ranks_per_node"])
    commands.install(plan["smi"])
    hooks = sys.modules["lockstep_recorder.pytorch"]  # which now see PyTorch as it has been changed
    _import([(f"{hooks.__name__}.{part.name}", []) for part in pkgutil.iter_modules(hooks.__path__)])
    hooks.unseen._watched.add("torch.cuda.graphs")  # a replay here issues its calls again, so they are seen
    _import(program.imports)
    _warm_up()
    hooks.load(torch_c10d)
    hooks.attached.hook()
    _forget_cleanup()
    detours.start()
    if not plan["module"]:
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # the ranks will say so
            source.read_ahead(code_of(os.path.abspath(plan["script"])).co_filename)


@functools.cache
def code_of(path: str) -> CodeType:
    with open(path, "rb") as file:
        return handlers.compiled(file.read(), path)


class Program:
    """What a script imports, itself or through the user's other modules. None of that code is run."""

    def __init__(self) -> None:
        self.imports: list[tuple[str, list[str]]] = []  # of libraries: modules, and the names taken from each
        self.settings: dict[str, str] = {}  # that it puts in the environment before the last of them
        self._assigned: dict[str, str] = {}
        self._seen: set[str] = set()

    def read(self, path: str, package: str) -> None:
        if path in self._seen or len(self._seen) >= _MOST_FILES:
            return
        self._seen.add(path)
        try:
            with open(path, "rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(file.read())
        except (OSError, SyntaxError, ValueError):  # the ranks will say so
            return
        for statement in tree.body:
            self._assigned.update(_setting(statement))
            for node in ast.walk(statement):
                if isinstance(node, ast.Import):
                    for alias in node.names:
                        self.follow(alias.name, [])
                elif isinstance(node, ast.ImportFrom):
                    base = package.rsplit(".", node.level - 1)[0] if node.level else ""
                    self.follow(".".join(filter(None, [base, node.module])), [alias.name for alias in node.names])

    def follow(self, module: str, names: list[str]) -> None:
        top = module.partition(".")[0]
        spec = importlib.machinery.PathFinder.find_spec(top) if top and top not in sys.stdlib_module_names else None
        if spec is None:
            return
        if top in LIBRARIES and sites.role_of(spec.origin or "") != sites.USER:
            if (module, names) not in self.imports:
                self.imports.append((module, names))
                self.settings.update(self._assigned)
            return
        for name in [module, *(f"{module}.{name}" for name in names)]:
            self._descend(name)

    def _descend(self, module: str) -> None:
        path, name = None, ""
        for part in module.split("."):
            spec, name = importlib.machinery.PathFinder.find_spec(part, path), f"{name}.{part}".lstrip(".")
            if spec is None:
                return
            path = spec.submodule_search_locations and list(spec.submodule_search_locations)
            if spec.origin and (sites.role_of(spec.origin) == sites.USER or name.split(".")[0] in sys.argv[0]):
                self.read(spec.origin, name if path else name.rpartition(".")[0])
            if not path:
                return


def _setting(statement: ast.stmt) -> dict[str, str]:
    """Reads `os.environ["A"] = "b"`, or its setdefault. Libraries read such settings as they are imported."""
    match statement:
        case ast.Assign([ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name)))], ast.Constant(str(to))):
            return {name: to}
        case ast.Expr(ast.Call(
            ast.Attribute(ast.Attribute(attr="environ"), "setdefault"), [ast.Constant(str(name)), ast.Constant(str(to))]
        )):  # fmt: skip
            return {name: os.environ.get(name, to)}
    return {}


def _import(imports: list[tuple[str, list[str]]]) -> None:
    for module, names in imports:
        with contextlib.suppress(Exception):  # if the script gets that far, it fails there itself
            __import__(module, fromlist=[name for name in names if name != "*"])


def _warm_up() -> None:
    """PyTorch fills many tables at an op's first use. Here the ranks share them."""
    import torch

    from . import hollow

    layers = torch.nn.ReLU, torch.nn.BatchNorm1d, torch.nn.LayerNorm
    with hollow.Mode():
        for device in "cuda", "cpu":
            model = torch.nn.Sequential(torch.nn.Linear(2, 2), *(layer(2) for layer in layers)).to(device)
            for optimizer in torch.optim.SGD(model.parameters(), lr=0.1), torch.optim.AdamW(model.parameters()):
                (batch,) = torch.utils.data.DataLoader(list(torch.randn(2, 2)), batch_size=2)
                torch.nn.functional.mse_loss(model(batch.to(device)), batch.to(device)).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
    hollow.uses_gpus, link.steps = False, 0


def _forget_cleanup() -> None:
    """What the libraries would tidy up at exit belongs to the parent, and is slow to do in every rank."""
    weakref.finalize._registry.clear()  # type: ignore[attr-defined]
    atexit.unregister(getattr(sys.modules.get("torch._dynamo.utils"), "dump_compile_times", None))  # type: ignore[arg-type]


def tell_rank(rank: int, local_rank: int) -> None:
    """Mends the libraries that read their rank from the environment as they were imported."""
    for module, value in ("lightning_utilities.core.rank_zero", rank), ("torchmetrics.utilities.prints", local_rank):
        function: Any = getattr(sys.modules.get(module), "rank_zero_only", None)
        if hasattr(function, "rank"):
            function.rank = value
