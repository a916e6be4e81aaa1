"""XLA writes the modules, and parses and runs their rewrites."""

import json
import os
import subprocess
import sys
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import xla
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _hlo

MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
SHARDS = P(("x", "y"))


def two_axes(a, b):
    return lax.psum(a, "x") + lax.all_gather(b, "y").sum(0) + lax.ppermute(a * b, "x", [(0, 1), (1, 0)])


def scanned(a, b):
    def layer(carry, _):
        return lax.pmean(carry, "x") * lax.pmax(carry + b, "y"), None

    return lax.scan(layer, a, length=3)[0] + lax.psum(b, "y")


def branching(a, b):
    agreed = lax.psum(a.sum(), ("x", "y")) > 0
    return lax.cond(agreed, lambda v: lax.psum(v, "x") + lax.pmin(v, "y"), lambda v: -v, a) + lax.pmax(b, "x")


def diverging(a, b):
    return lax.cond(lax.axis_index("x") == 0, lambda v: lax.psum(v, "x"), lambda v: v, a) + b


def sharded(f):
    return jax.jit(jax.shard_map(f, mesh=MESH, in_specs=SHARDS, out_specs=SHARDS, check_vma=False))


def inputs(size=16):
    rng = np.random.default_rng(0)
    return [jax.device_put(rng.random(size, np.float32), NamedSharding(MESH, SHARDS)) for _ in range(2)]


def serialize(*arguments, text=None):
    command = [os.environ["SERIALIZE"], *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60, check=False)


def verify(*paths, text=None):
    report = json.loads(serialize("verify", *(paths or ["-"]), "--json", text=text).stdout)
    return report["verdict"], json.dumps(report)


def rewrite(text):
    done = serialize("rewrite", "-", "-o", "-", text=text)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("f", [two_axes, scanned, branching])
def test_xla_parses_the_rewrite_of_an_unscheduled_module(f):
    text = sharded(f).lower(*inputs()).as_text("hlo", debug_info=True)
    verdict, report = verify(text=text)
    assert verdict == "unknown"
    assert "has not chosen the order" in report
    reprinted = _hlo.hlo_module_from_text(rewrite(text)).to_string()
    assert verify(text=reprinted)[0] == "safe"


@pytest.mark.parametrize("f", [two_axes, scanned, branching])
def test_xla_runs_the_rewrite_of_a_scheduled_module(f):
    def pin(proto):
        options = _hlo.HloPrintOptions()
        options.print_large_constants = True
        text = _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options)
        return _hlo.hlo_module_from_text(rewrite(text)).as_serialized_hlo_module_proto()

    plain = sharded(f).lower(*inputs()).compile()
    assert verify(text=plain.as_text())[0] == "safe"
    jax.clear_caches()
    hook = {"name": "lockstep", "stage": xla.PipelineStage.POST_SCHEDULER, "platforms": "cpu"}
    xla.register_hlo_module_transformation(pin, **hook)
    try:
        pinned = sharded(f).lower(*inputs()).compile()
    finally:
        xla.clear_hlo_module_transformation(**hook)
    assert pinned.as_text().count("control-predecessors") > plain.as_text().count("control-predecessors")
    np.testing.assert_array_equal(pinned(*inputs()), plain(*inputs()))


def test_a_predicate_from_the_axis_index_is_flagged():
    lowered = sharded(diverging).lower(*inputs())
    for text in lowered.as_text("hlo", debug_info=True), lowered.compile().as_text():
        verdict, report = verify(text=text)
        assert verdict == "unknown"
        assert "partition-id" in report
        assert "test_hlo.py:" in report


def test_an_auto_sharded_module_has_no_collectives_until_it_is_compiled():
    lowered = jax.jit(jnp.dot).lower(*inputs())
    verdict, report = verify(text=lowered.as_text("hlo"))
    assert verdict == "unknown"
    assert "after_optimizations" in report
    assert verify(text=lowered.compile().as_text())[0] == "safe"


def test_dump_directories(tmp_path):
    for process, size in enumerate([16, 32]):
        subprocess.run([sys.executable, __file__, tmp_path / f"process{process}", str(size)], check=True, timeout=120)
    verdict, report = verify(tmp_path / "process0")
    assert verdict == "safe"
    assert "after_optimizations.txt" in report
    verdict, report = verify(tmp_path)
    assert verdict == "mismatch"
    for word in "rank 0", "rank 1", "float32[4]", "float32[8]", "test_hlo.py:":
        assert word in report


if __name__ == "__main__":
    dump = {"xla_dump_to": str(Path(sys.argv[1])), "xla_dump_hlo_pass_re": "spmd"}
    jax.jit(jnp.sin).lower(1.0).compile(dump)
    sharded(scanned).lower(*inputs(int(sys.argv[2]))).compile(dump)
