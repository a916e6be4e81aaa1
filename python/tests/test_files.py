"""`verify` and `rewrite`, through the real binary."""

import os
import pickle
import subprocess
import sys
import warnings

from jobs import A_THEN_B, B_THEN_A, UNORDERED, InFolder, allreduce

import lockstep


class Verify(InFolder):
    def test_only_a_safe_report_is_true(self) -> None:
        for verdict, ranks in {
            "safe": (A_THEN_B, A_THEN_B),
            "racy": (UNORDERED, UNORDERED),
            "deadlock": (A_THEN_B, B_THEN_A),
            "mismatch": ([allreduce("a")], [allreduce("a", shape=[5])]),
            "unknown": ([{"name": "x", "op": "MatMul"}],),
        }.items():
            with self.subTest(verdict):
                report = lockstep.verify(self.job(*ranks))
                self.assertEqual((report.verdict, bool(report)), (verdict, verdict == "safe"))
                self.assertTrue(str(report).startswith(verdict), report)

    def test_a_finding_names_its_nodes(self) -> None:
        report = lockstep.verify(self.job(A_THEN_B, B_THEN_A))
        self.assertEqual((report.ranks, report.nodes, report.collectives), (2, 4, 4))
        self.assertEqual(set(report.findings[0].nodes), {lockstep.Node(r, name) for r in (0, 1) for name in "ab"})

    def test_check_raises_an_error_that_pickles(self) -> None:
        report = lockstep.verify(self.job(UNORDERED, UNORDERED))
        with self.assertRaises(lockstep.UnsafeError) as caught:
            report.check()
        copy = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((str(copy), copy.report), (str(report), report))

    def test_findings_say_their_step_and_what_may_only_follow(self) -> None:
        larger = [allreduce("a", shape=[5]), allreduce("b", shape=[5], after=["a"])]
        report = lockstep.verify(self.job(A_THEN_B, larger), steps=["a", "b"])
        self.assertEqual([(f.step, f.secondary) for f in report.findings], [("a", False), ("b", False), ("b", True)])

    def test_a_report_says_how_much_it_covers(self) -> None:
        self.job(A_THEN_B, groups={"world": [0, 1]})
        (self.folder / "README.md").write_text("Our job.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            report = lockstep.verify(self.folder, steps=["a"])
        self.assertIn(f"safe if {report.condition}:", report.text)
        self.assertIn(f"covers only {report.extent}.", report.text)
        self.assertEqual(report.skipped, (str(self.folder / "README.md"),))

    def test_an_error_has_its_cause_and_pickles(self) -> None:
        with self.assertRaises(lockstep.Error) as caught:
            lockstep.verify(self.job(A_THEN_B, A_THEN_B), groups={"wrld": [0, 1]})
        copy = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((str(copy), copy.code), (str(caught.exception), "unknown-group"))
        self.assertEqual(copy.evidence["group"], "wrld")

    def test_a_refusal_has_its_obstacle(self) -> None:
        started = [allreduce(name, **{"async": True}) for name in "ab"]
        with self.assertRaises(lockstep.UnsafeError) as caught:
            lockstep.rewrite(self.job(started, started), self.out, model="exclusive")
        copy = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((copy.code, copy.report.obstacle.code), ("no-order-found", "no-order-found"))

    def test_a_path_may_have_any_form(self) -> None:
        path = self.job(A_THEN_B, A_THEN_B, name="--json")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        for paths in (path, str(path), bytes(path), [path], iter([path]), "--json"):
            with self.subTest(paths):
                self.assertTrue(lockstep.verify(paths))

    def test_steps_are_fetched_apart_or_together(self) -> None:
        path = self.job(UNORDERED, UNORDERED)
        self.assertEqual(lockstep.verify(path, steps=["a", "b"]).verdict, "safe")
        self.assertEqual(lockstep.verify(path, steps=[["a", "b"]]).verdict, "racy")

    def test_ops_and_groups_say_what_the_file_does_not(self) -> None:
        nodes = [allreduce("a", op="MySum"), allreduce("b", op="MySum")]
        report = lockstep.verify(
            self.job(nodes, nodes, groups={}), ops={"MySum": "allreduce"}, groups={"world": [0, 1]}
        )
        self.assertEqual((report.verdict, report.collectives), ("racy", 4))

    def test_an_error_is_the_bare_message(self) -> None:
        with self.assertRaisesRegex(lockstep.Error, '^(?!serialize).*there is no group "wrld"') as caught:
            lockstep.verify(self.job(A_THEN_B, A_THEN_B), groups={"wrld": [0, 1]})
        self.assertNotIsInstance(caught.exception, lockstep.UnsafeError)

    def test_a_note_warns_at_the_line_of_the_call(self) -> None:
        self.job(A_THEN_B, A_THEN_B)
        (self.folder / "README.txt").write_text("These are the graphs of a job.")
        with self.assertWarnsRegex(lockstep.LockstepWarning, r"README\.txt") as caught:
            lockstep.verify(self.folder)
        self.assertEqual(caught.filename, __file__)


class Rewrite(InFolder):
    def test_the_plan_lists_the_edges_that_were_written(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            plan = lockstep.rewrite(self.job(UNORDERED, UNORDERED), self.out)
        self.assertEqual(plan.edges, (lockstep.Edge(0, "a", "b"), lockstep.Edge(1, "a", "b")))
        self.assertEqual((plan.order, plan.proved), (("a", "b"), True))
        self.assertTrue(lockstep.verify(self.out))

    def test_a_refusal_has_the_report_and_writes_nothing(self) -> None:
        with self.assertRaises(lockstep.UnsafeError) as caught:
            lockstep.rewrite(self.job(A_THEN_B, B_THEN_A), self.out)
        self.assertEqual(caught.exception.report.verdict, "deadlock")
        self.assertFalse(self.out.exists())

    def test_a_plan_that_is_not_proved_warns(self) -> None:
        nodes = [{"name": "x", "op": "Relu"}, {"name": "y", "op": "Relu"}]
        nodes += [allreduce("a", inputs=["x"]), allreduce("b", inputs=["y"])]
        with self.assertWarns(lockstep.LockstepWarning):
            self.assertFalse(lockstep.rewrite(self.job(nodes, nodes), self.out, chain="inputs").proved)

    def test_an_output_that_cannot_be_written_is_an_error(self) -> None:
        path = self.job(UNORDERED, UNORDERED)
        with self.assertRaisesRegex(lockstep.Error, r"job\.json/out\.json"):
            lockstep.rewrite(path, path / "out.json")


class Import(InFolder):
    def test_no_framework_is_imported(self) -> None:
        script = "import sys, lockstep; print(*{'tensorflow', 'torch', 'jax', 'numpy'} & set(sys.modules))"
        self.assertEqual(subprocess.check_output([sys.executable, "-B", "-c", script]).strip(), b"")

    def test_an_unknown_name_is_no_framework(self) -> None:
        self.assertFalse(hasattr(lockstep, "mxnet"))
