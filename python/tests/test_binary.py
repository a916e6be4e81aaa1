"""What the package makes of a binary that is missing, fails, or is of another release."""

import json
import os
import shlex
from unittest import mock

from jobs import InFolder

import lockstep


class Binary(InFolder):
    def setUp(self) -> None:
        super().setUp()
        only_here = mock.patch.dict(os.environ, PATH=str(self.folder))
        only_here.start()
        self.addCleanup(only_here.stop)

    def fake(self, status: int, stdout: str = "", stderr: str = "") -> None:
        binary = self.folder / "serialize"
        binary.write_text(
            f"#!/bin/sh\nprintf %s {shlex.quote(stdout)}\nprintf %s {shlex.quote(stderr)} >&2\nexit {status}"
        )
        binary.chmod(0o755)

    def error(self) -> str:
        with self.assertRaises(lockstep.Error) as caught:
            lockstep.rewrite("job.json", self.out)
        return str(caught.exception)

    def test_missing(self) -> None:
        self.assertIn("install the lockstep wheel", self.error())

    def test_an_error_comes_from_the_json_alone(self) -> None:
        result = {"version": 1, "error": {"message": "no"}, "notes": ["by the way"], "text": "no\nDo this."}
        self.fake(2, json.dumps(result), "other words")
        self.assertEqual(self.error(), "no\nDo this.\nnote: by the way")

    def test_an_error_keeps_its_advice(self) -> None:
        self.fake(2, json.dumps({"version": 1, "error": {"code": "c", "advice": "Do."}, "notes": [], "text": "no"}))
        with self.assertRaises(lockstep.Error) as caught:
            lockstep.verify("job.json")
        self.assertEqual((caught.exception.code, caught.exception.advice, caught.exception.evidence), ("c", "Do.", {}))

    def test_a_crash_is_passed_on_as_it_is(self) -> None:
        self.fake(2, "{", "panic: boom\n")
        self.assertEqual(self.error(), "panic: boom")

    def test_a_silent_failure_gives_its_status(self) -> None:
        self.fake(9)
        self.assertIn("status 9", self.error())

    def test_a_plan_from_a_command_that_then_failed_is_not_trusted(self) -> None:
        self.fake(2, json.dumps({"version": 1, "edges": []}), "lost the store")
        self.assertEqual(self.error(), "lost the store")

    def test_another_version_of_the_json_is_refused(self) -> None:
        self.fake(0, json.dumps({"version": 2}))
        self.assertIn("version 2", self.error())
