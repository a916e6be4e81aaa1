"""Small jobs in lockstep's JSON format, and a test case that has a folder to write them to."""

import json
import tempfile
import unittest
from pathlib import Path
from typing import Any

Node = dict[str, Any]


def allreduce(name: str, **fields: Any) -> Node:
    return {"name": name, "op": "allreduce", "group": "world", "dtype": "float32", "shape": [4], **fields}


UNORDERED = [allreduce("a"), allreduce("b")]
A_THEN_B = [allreduce("a"), allreduce("b", after=["a"])]
B_THEN_A = [allreduce("a", after=["b"]), allreduce("b")]


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.out = self.folder / "out.json"

    def job(self, *ranks: list[Node], name: str = "job.json", **fields: Any) -> Path:
        """Writes a job that has these nodes on ranks 0, 1 and so on."""
        listed = [{"rank": rank, "nodes": nodes} for rank, nodes in enumerate(ranks)]
        path = self.folder / name
        path.write_text(
            json.dumps({"lockstep": 1, "groups": {"world": [*range(len(ranks))]}, "ranks": listed, **fields})
        )
        return path
