"""The wheel, the calls that take files, and lockstep.jax."""

import base64
import csv
import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest_plugins = ["packaged"]

BUILDER = Path(__file__).resolve().parents[2] / "python" / "wheel_builder.py"


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * (status == 2)


def job(path, after=({}, {}), op="allreduce"):
    def nodes(rank):
        return [{"name": name, "op": op, "group": "world", "after": after[rank].get(name, [])} for name in "ab"]

    ranks = [{"rank": rank, "nodes": nodes(rank)} for rank in range(2)]
    path.write_text(json.dumps({"lockstep": 1, "groups": {"world": [0, 1]}, "ranks": ranks}))
    return path


def test_the_record_lists_every_file(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if n.endswith("/RECORD"))
        rows = {row[0]: row[1:] for row in csv.reader(archive.read(name).decode().splitlines())}
        assert list(rows) == archive.namelist()
        assert rows.pop(name) == ["", ""]
        assert "lockstep/py.typed" in rows
        for path, row in rows.items():
            data = archive.read(path)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            assert row == [f"sha256={digest}", str(len(data))]


def test_a_wheel_for_another_platform(tmp_path):
    (tmp_path / "binary").write_bytes(b"MZ")
    build = [sys.executable, BUILDER, "--binary", tmp_path / "binary", "--platform", "win_amd64"]
    wheels = [Path(run(*build, "--version", "v1.2.3", "--out", tmp_path / out).strip()) for out in "ab"]
    assert wheels[0].name == "lockstep-1.2.3-py3-none-win_amd64.whl"
    assert wheels[0].read_bytes() == wheels[1].read_bytes()
    with zipfile.ZipFile(wheels[0]) as archive:
        assert archive.read("lockstep/bin/serialize.exe") == b"MZ"
    run(*build, "--version", "latest", "--out", tmp_path / "c", status=1)
    assert not (tmp_path / "c").exists()


def test_installing_needs_nothing_else_and_gives_the_command(wheel, tmp_path):
    scripts = tmp_path / "env" / "bin"
    bare = {"env": {"PATH": str(scripts)}, "cwd": tmp_path}
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-index", wheel, **bare)
    racy = job(tmp_path / "job.json")
    printed = run("serialize", "verify", racy, status=1, **bare)
    assert printed.startswith("racy")
    assert (
        run("python", "-c", "import lockstep; print(lockstep.verify('job.json'))", **bare).replace(
            "job.json", str(racy)
        )
        == printed
    )


def test_no_framework_is_imported_until_asked(lockstep):
    code = "import lockstep, sys; print('jax' in sys.modules); lockstep.jax; print('jax' in sys.modules)"
    assert run(sys.executable, "-c", code).split() == ["False", "True"]


def test_verify_and_rewrite(lockstep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    racy = job(Path("--help me.json"))
    report = lockstep.verify(racy)
    assert (report.verdict, report.ranks, report.collectives, bool(report)) == ("racy", 2, 4, False)
    assert lockstep.Node(0, "a") in report.findings[0].nodes
    with pytest.raises(lockstep.UnsafeError, match=r"^racy"):
        report.check()

    plan = lockstep.rewrite([str(racy)], "-")
    assert plan.edges == (lockstep.Edge(0, "a", "b"), lockstep.Edge(1, "a", "b"))
    assert plan.order == ("a", "b")
    assert f"{plan}\n" == run(os.environ["SERIALIZE"], "rewrite", racy.absolute(), "-o", "other")
    assert lockstep.verify("-").check().verdict == "safe"


def test_paths_of_every_kind(lockstep, tmp_path):
    racy = job(tmp_path / "job.json")
    for paths in racy, str(racy), bytes(racy), [bytes(racy)], tmp_path.glob("*.json"):
        assert lockstep.verify(paths).verdict == "racy"
    lockstep.rewrite(bytes(racy), bytes(tmp_path / "out"), steps=["a,b"])
    assert lockstep.verify(tmp_path / "out")


def test_a_missing_binary(lockstep, tmp_path, monkeypatch):
    site = Path(lockstep.__file__).parents[1]
    shutil.copytree(site / "lockstep", tmp_path / "lockstep", ignore=shutil.ignore_patterns("bin"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(site / "bin"))  # where the command would find itself
    assert "no serialize binary" in run("serialize", "--version", status=2)
    code = "import lockstep\ntry: lockstep.verify('job.json')\nexcept lockstep.Error as error: print(error)"
    for path in site / "bin", tmp_path:
        monkeypatch.setenv("PATH", str(path))
        assert "no serialize binary" in run(sys.executable, "-c", code)


def test_options(lockstep, tmp_path):
    custom = job(tmp_path / "job.json", op="Sum")
    assert lockstep.verify(custom).verdict == "unknown"
    assert lockstep.verify(custom, ops={"Sum": "allreduce"}).verdict == "racy"
    assert lockstep.verify(custom, ops={"Sum": "allreduce"}, steps=["a", ["b"]]).verdict == "safe"
    assert lockstep.rewrite(custom, tmp_path / "out", ops={"Sum": "allreduce"}, steps=["a,b"], policy="key").proved


def test_what_is_skipped_is_a_warning(lockstep, tmp_path):
    job(tmp_path / "job.json")
    (tmp_path / "README.md").write_text("One job.")
    with pytest.warns(lockstep.LockstepWarning, match=r"skipped .*README\.md"):
        assert lockstep.verify(tmp_path).verdict == "racy"


def test_an_option_that_names_nothing(lockstep, tmp_path):
    with pytest.raises(lockstep.Error, match='no op type "Summ"'):
        lockstep.verify(job(tmp_path / "job.json", op="Sum"), ops={"Summ": "allreduce"})


def test_a_refusal_carries_its_report(lockstep, tmp_path):
    crossed = job(tmp_path / "job.json", after=({"a": ["b"]}, {"b": ["a"]}))
    with pytest.raises(lockstep.UnsafeError, match=r"^deadlock") as caught:
        lockstep.rewrite(crossed, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.report.verdict) == (str(caught.value), "deadlock")


def test_unreadable_input(lockstep, tmp_path):
    with pytest.raises(lockstep.Error, match=r"missing\.json"):
        lockstep.verify(tmp_path / "missing.json")
    with pytest.raises(lockstep.Error, match="give a graph file"):
        lockstep.verify([])


# JAX fixes its devices once in a process, so these have one of their own.
JAX_PROGRAMS = """
import jax, jax.numpy as jnp, lockstep, sys
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(jax.devices(), "x")
batch = jax.device_put(jnp.ones((4, 4)), NamedSharding(mesh, P("x")))
step = lambda x: x - x.mean()
exec(sys.argv[1])

def diverging(x):
    return jax.lax.cond(jax.lax.axis_index("x") == 0, lambda: jax.lax.psum(x, "x"), lambda: x)

sharded = jax.jit(step).lower(batch)
diverged = jax.jit(jax.shard_map(diverging, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))
for stage in sharded, sharded.compile(), jax.jit(jnp.sin).lower(batch), diverged.lower(batch):
    report = lockstep.jax.verify(stage)
    print(report.verdict, report.collectives)
try:
    lockstep.jax.verify(diverged)
except TypeError as error:
    print(error)
"""


def test_jax_and_its_readme_line(lockstep, readme):
    env = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    lowered, compiled, local, diverged, misuse = run(
        sys.executable, "-c", JAX_PROGRAMS, readme("jax"), env=env
    ).splitlines()
    assert lowered == compiled == "safe 1"
    assert local == "unknown 0"
    assert diverged == "unknown 1"
    assert ".lower(" in misuse


ONE_DEVICE = """
import jax, jax.numpy as jnp, lockstep
from jax.sharding import Mesh, PartitionSpec as P

def guarded(x):
    return jax.lax.cond(x[0] > 0, lambda: jax.lax.psum(x, "x"), lambda: x)

mapped = jax.shard_map(guarded, mesh=Mesh(jax.devices()[:1], "x"), in_specs=P("x"), out_specs=P("x"), check_vma=False)
for step in jnp.sin, mapped:
    print(lockstep.jax.verify(jax.jit(step).lower(jnp.ones(4))).check().verdict)

class Custom(jax.stages.Compiled):
    def __init__(self): pass
    def as_text(self): return 'HloModule m\\ne { a = f32[4] custom-call(), custom_call_target="mpi_allreduce" }'

print(lockstep.jax.verify(Custom()).verdict)
"""


@pytest.mark.parametrize("devices", [1, 4])
def test_one_device_has_nothing_to_order(lockstep, devices):
    env = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    assert run(sys.executable, "-c", ONE_DEVICE, env=env).split() == ["safe", "safe", "unknown"]
