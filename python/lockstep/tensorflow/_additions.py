"""Asks the binary what to add to a graph."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow.core.framework.node_def_pb2 import NodeDef

from lockstep import _binary
from lockstep._results import Plan


@dataclass(frozen=True)
class Additions:
    """What a rewrite adds to a graph's top level, or to one function."""

    nodes: list[NodeDef]
    control_inputs: dict[str, list[str]]  # by the name of an old node
    control_outputs: dict[str, str]  # new entries of a function's control_ret


def plan(graph: bytes, flags: Sequence[str]) -> tuple[Plan, Additions, dict[str, Additions]]:
    """Returns the plan, the additions to the top level, and those to each function that has any."""
    result, listed = _binary.rewrite_additions(graph, flags)
    return result, _parse(listed["graph"]), {name: _parse(body) for name, body in listed["functions"].items()}


def _parse(body: Mapping[str, Any]) -> Additions:
    nodes = [NodeDef.FromString(base64.b64decode(node)) for node in body["nodes"]]
    return Additions(nodes, body["control_inputs"], body["control_outputs"])
