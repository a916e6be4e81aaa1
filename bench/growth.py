"""Times shapes of input that could grow faster than their size, at a size and at ten times that.

usage: SERIALIZE=bin/serialize python3 growth.py
"""

import json
import tempfile
from pathlib import Path

from measure import SERIALIZE, usage

Node = dict[str, object]
Shape = tuple[dict[str, object], list[str], int]  # the job, the command and its exit code


def allreduce(name: str, group: str = "world") -> Node:
    return {"name": name, "op": "allreduce", "group": group, "shape": [4], "dtype": "float32", "cost_us": 0}


def spmd(nodes: list[Node], groups: dict[str, list[int]] | None = None) -> dict[str, object]:
    return {"lockstep": 1, "groups": groups or {"world": [0, 1]}, "nodes": nodes}


def ring_of_pair_groups(n: int) -> Shape:
    pairs = {f"g{i}": [i, (i + 1) % n] for i in range(n)}
    return spmd([allreduce(f"sum_{name}", name) for name in pairs], pairs), ["verify"], 1


def steps(n: int) -> Shape:
    nodes: list[Node] = []
    for i in range(n):
        nodes += [allreduce(f"a{i}"), allreduce(f"b{i}"), {"name": f"t{i}", "op": "Add", "inputs": [f"a{i}", f"b{i}"]}]
    return spmd(nodes), ["rewrite", "-o", "-", *(f"--target=t{i}" for i in range(n))], 0


def doubtful_op_names(n: int) -> Shape:
    return spmd([allreduce("a"), *({"name": f"c{i}", "op": f"all_reduce_{i}"} for i in range(n))]), ["verify"], 3


def ranks_of_a_hang(n: int) -> Shape:
    nodes: list[Node] = [allreduce("a"), {"name": "b", "op": "barrier", "group": "world"}]
    return spmd(nodes), ["run", "--backend=host", "--as-is", "--timeout=200ms", f"--ranks={n}"], 1


def main(path: Path) -> None:
    for shape, size in (ring_of_pair_groups, 1600), (steps, 1000), (doubtful_op_names, 5000), (ranks_of_a_hang, 1600):
        for n in size, 10 * size:
            job, words, status = shape(n)
            path.write_text(json.dumps(job))
            used = usage(SERIALIZE, *words, path, runs=3, status=status)
            print(f"{shape.__name__.replace('_', ' ')}, {n}: {used.cpu:.2f} s of CPU, {used.peak / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "job.json"))
