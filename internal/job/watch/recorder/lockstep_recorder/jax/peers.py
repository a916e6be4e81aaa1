"""Which processes a module's collectives join.

A module may span all processes and only communicate within each, or within pairs of them. Those that are not joined
need not run it together.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|(?:ragged-)?all-to-all|collective-(?:permute|broadcast|reduce)|send|recv)"
    r"(?:-start)?\((.*)"
)
_LISTS = r"\{(?:\{[\d,]+\},?)+\}"
_IOTA = r"\[([\d,]+)\](?:T\(([\d,]+)\))?"
_GROUPS = re.compile(
    rf'(?:replica_groups|source_target_pairs)="?(?:(?P<lists>{_LISTS})|\[\d+,(?P<size>\d+)\]<=(?P<iota>{_IOTA})'
    r"|mesh\[(?P<mesh>[^]]*)\](?:, ?device_ids=\((?P<ids>[^{]*)\))? ?\{(?P<axes>[^}]*)\})"
)


def first_collective(text: str) -> str | None:
    return next((opcode for opcode, _ in _collectives(text)), None)


def _collectives(text: str) -> Iterable[tuple[str, str]]:
    return ((m[1], m[2]) for m in _COLLECTIVE.finditer(text) if "is_host_transfer=true" not in m[2])


def joined(text: str, owners: Sequence[int], process: int) -> list[int]:
    """Returns a process and all that it is joined to, even through others. `owners` holds each device's process."""
    replicated = "replica_count=" in text.partition("\n")[0]
    parts = {owner: {owner} for owner in owners}
    seen = set()
    for opcode, rest in _collectives(text):
        found = _GROUPS.search(rest)
        # Otherwise the numbers are those of replicas.
        numbers_devices = "use_global_device_ids=true" in rest or (
            "channel_id=" in rest and opcode not in ("all-reduce", "all-gather", "reduce-scatter")
        )
        if found is None or replicated or not numbers_devices:
            return sorted(parts)
        if found[0] not in seen:
            seen.add(found[0])
            for group in _groups(found):
                met = {id(parts[owners[device]]): parts[owners[device]] for device in group}
                *others, largest = sorted(met.values(), key=len)
                for part in others:
                    largest |= part
                    parts.update(dict.fromkeys(part, largest))
    return sorted(parts[process])


def _numbers(text: str) -> list[int]:
    return [int(n) for n in re.findall(r"\d+", text)]


def _order(text: str) -> list[int]:
    """Reads a list of devices, or "[2,4]T(1,0)": a count from 0, reshaped and transposed."""
    iota = re.fullmatch(_IOTA, text)
    if iota is None:
        return _numbers(text)
    shape = _numbers(iota[1])
    count = np.arange(math.prod(shape)).reshape(shape)
    return list((count.transpose(_numbers(iota[2])) if iota[2] else count).ravel().tolist())


def _groups(found: re.Match[str]) -> Iterable[Sequence[int]]:
    if found["lists"]:
        return [_numbers(group) for group in re.findall(r"\{[\d,]+\}", found["lists"])]
    if found["iota"]:
        order, size = _order(found["iota"]), int(found["size"])
        return [order[i : i + size] for i in range(0, len(order), size)]
    # As in "mesh['a'=2,'b'=4] {'a','b':(1)2}", where a group runs along a, and along the first half of b's digits.
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", found["mesh"])}
    places = np.arange(math.prod(sizes.values()))
    firsts = places.copy()
    for name, before, part in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", found["axes"]):
        size = int(part or sizes[name])
        stride = math.prod(list(sizes.values())[list(sizes).index(name) :]) // (int(before or 1) * size)
        firsts -= places // stride % size * stride
    groups: dict[int, list[int]] = {}
    for first, device in zip(firsts.tolist(), _order(found["ids"]) if found["ids"] else places.tolist()):
        groups.setdefault(first, []).append(device)
    return groups.values()
