"""Times a whole `serialize rewrite` of a large module beside XLA's parser alone.

usage: SERIALIZE=bin/serialize python hlo.py [LAYERS...]
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxlib import _hlo
from measure import SERIALIZE, output, seconds


def module(layers: int) -> str:
    """Returns the text of a data-parallel gradient, with an all-reduce for each layer."""

    def loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        for w in weights:
            x = x + jnp.tanh(x @ w) / jnp.sqrt((x * x).mean(-1, keepdims=True))
        return x.sum()

    def step(weights: list[jax.Array], x: jax.Array) -> list[jax.Array]:
        return [lax.psum(g, "d") for g in jax.grad(loss)(weights, x)]

    mesh = Mesh(np.array(jax.devices()), ("d",))
    sharded = jax.shard_map(step, mesh=mesh, in_specs=(P(), P("d")), out_specs=P(), check_vma=False)
    square = jax.ShapeDtypeStruct((64, 64), jnp.float32)
    return jax.jit(sharded).lower([square] * layers, square).as_text("hlo", debug_info=True)


def compare(text: str, folder: Path) -> None:
    (folder / "in.hlo").write_text(text)
    a = seconds(lambda: output(SERIALIZE, "rewrite", folder / "in.hlo", "-o", folder / "out.hlo"), 9)
    b = seconds(lambda: _hlo.hlo_module_from_text(text), 9)
    print(f"{len(text) / 1e6:5.1f} MB: rewrite {a:.3f} s, XLA's parser {b:.3f} s, {b / a:.1f} times faster")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for count in sys.argv[1:] or ["500", "1000"]:
            compare(module(int(count)), Path(scratch))
