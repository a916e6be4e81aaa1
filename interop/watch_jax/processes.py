"""Runs scenarios as the processes of a JAX job: processes.py MODULE PROCESSES DEVICES NAME...

JAX is imported once and then forked, before it has any thread. The others run on when one fails.
"""

import importlib
import os
import socket
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def mesh():
    return Mesh(np.array(jax.devices()), ("data",))


def grid():
    return Mesh(np.array(jax.devices()).reshape(jax.process_count(), -1), ("hosts", "local"))


def place(local, on, *axes):
    return jax.make_array_from_process_local_data(NamedSharding(on, PartitionSpec(*axes)), np.asarray(local))


def shard(value, columns=4):
    """Returns a global array in which each of this process's devices has a row of a value."""
    return place(np.full((jax.local_device_count(), columns), value, np.float32), mesh(), "data")


def each_device(function):
    rows = PartitionSpec("data")
    return jax.jit(jax.shard_map(function, mesh=mesh(), in_specs=rows, out_specs=rows, check_vma=False))


def main(module, size, devices, *names):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    scenarios = [getattr(importlib.import_module(module), name) for name in names]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for rank in range(int(size)):
        if os.fork() == 0:
            jax.distributed.initialize(
                address, int(size), rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
            )
            for scenario in scenarios:
                scenario(rank)
            return 0
    statuses = [os.wait()[1] for _ in range(int(size))]
    return 9 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
