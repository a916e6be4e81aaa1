"""One process of a small JAX job, on NCCL if it may use a GPU, and otherwise on gloo.

usage: jax_job.py gpu|cpu healthy|faulty [DUMP_PREFIX]
"""

import importlib.util
import json
import os
import statistics
import sys
import time

where, health = sys.argv[1:3]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
on_gpu = where == "gpu" and any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))
os.environ.update(JAX_PLATFORMS="cuda" if on_gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
if len(sys.argv) > 3:
    os.environ["XLA_FLAGS"] = f"--xla_dump_to={sys.argv[3]}{rank}"

# JAX reads the environment as it is imported.
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

address = os.environ["MASTER_ADDR"] + ":" + os.environ["MASTER_PORT"]
jax.config.update("jax_enable_compilation_cache", False)  # a module that is not compiled is not dumped
if not on_gpu:
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address,
    size,
    rank,
    local_device_ids=[int(os.environ["LOCAL_RANK"])] if on_gpu else None,
    coordinator_bind_address=address,
    cluster_detection_method="deactivate",
)
mesh = Mesh(np.array(jax.devices()), ("data",))


def tell(**facts: object) -> None:
    if rank == 0:
        print(json.dumps(facts), flush=True)


def spread(local: np.ndarray, *axes: str) -> jax.Array:
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(*axes)), local.astype(np.float32))


@jax.jit
def step(w: jax.Array, x: jax.Array) -> jax.Array:
    return w - 0.01 * jax.grad(lambda w: jnp.mean((x @ w - 1) ** 2))(w)


tell(version=jax.__version__, transport="NCCL" if on_gpu else "gloo")
width = 1024 if on_gpu else 64
w, x = spread(np.zeros((width, width))), spread(np.random.default_rng(rank).random((width, width)), "data")
times = []
for _ in range(101 if health == "healthy" else 2):
    start = time.perf_counter()
    w = step(w, x).block_until_ready()
    times.append((time.perf_counter() - start) * 1e6)

if health == "healthy":
    tell(step_us=statistics.median(times), result=float(np.abs(w.addressable_data(0)).sum()))
else:
    # The sizes agree, so this ends, with a wrong value.
    jax.jit(lambda x: jnp.max(x) if rank == 0 else jnp.min(x))(x).block_until_ready()
