"""Jobs with one mistake each. A report must name a line that ends in "# fault"."""

import collections
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from processes import each_device, mesh, place, shard

mean = jax.jit(jnp.mean)
# This is too much work to be done in the launch, which returns at once.
heavy = jax.jit(lambda x: (x.T @ x).sum())
evaluate_if = jax.jit(lambda x, evaluate: jax.lax.cond(evaluate, x.sum, lambda: 0.0))


def step_more_on_the_fast_path(rank):
    for _ in range(3 + rank):
        float(mean(shard(1)))  # fault


def step_more_of_a_compiled_object(rank):
    compiled = mean.lower(shard(1)).compile()
    for _ in range(4 - rank):
        float(compiled(shard(1)))  # fault


def step_more_of_pmap(rank):
    step = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
    for _ in range(3 + rank):
        np.asarray(step(np.ones(jax.local_device_count())))  # fault


def step_more_that_blocks_later(rank):
    for _ in range(3 + rank):
        total = heavy(shard(1, 1024))  # fault
    print(np.asarray(total + 1))


def step_more_that_is_never_waited_for(rank):
    x = shard(1, 1024)
    heavy(x).block_until_ready()
    if rank == 0:
        heavy(x)  # fault


def gather_before_shutdown(rank):
    weights = shard(1)
    if rank == 1:
        multihost_utils.process_allgather(weights, tiled=True)  # fault
    jax.distributed.shutdown()


def other_reduction_after_shutdown(rank):
    x, peak = shard(1), jax.jit(jnp.max)
    print(mean(x), peak(x))
    jax.distributed.shutdown()
    print(mean(x) if rank else peak(x))  # fault


def pairs_in_a_ring(rank):
    devices = np.array(jax.devices())
    for pair in (rank, (rank + 1) % 3), ((rank - 1) % 3, rank):
        x = place(np.ones(1, np.float32), Mesh(devices[sorted(pair)], ("data",)), "data")
        float(x.sum())  # fault


def logged_on_one_process(rank):
    for _ in range(3):
        x = shard(1, 64)
        np.asarray(x.sum(0))
        if rank == 2:
            print(x.mean())  # fault


def other_reduction(rank):
    print(jax.jit(jnp.max if rank else jnp.min)(shard(1)))  # fault


def other_static_argument(rank):
    power = jax.jit(lambda x, n: (x**n).sum(), static_argnums=1)
    print(power(shard(2), 2 + rank))  # fault


def other_constant(rank):
    print(jax.jit(lambda x: jnp.sin(x + (0.5 + rank)).sum())(shard(2)))  # fault


def other_number_of_turns(rank):
    def turns(x):
        return jax.lax.fori_loop(0, 3 + rank, lambda _, v: v / v.sum(), x)

    jax.jit(turns)(shard(1)).block_until_ready()  # fault


def other_predicate(rank):
    step = jax.jit(lambda x, n: jax.lax.cond(n > 5 * rank, x.sum, lambda: 0.0))
    print(step(shard(1), 3))  # fault


def other_mesh(rank):
    own_first = Mesh(np.array(jax.devices()[:: 1 - 2 * rank]), ("data",))
    print(multihost_utils.process_allgather(place(np.full(1, rank), own_first, "data"), tiled=True))  # fault


def packed_in_another_order(rank):
    metrics = collections.OrderedDict((name, shard(ord(name))) for name in "ab"[:: 1 - 2 * rank])
    names = list(metrics)
    each_device(lambda m: jax.lax.psum(jnp.concatenate([m[name] for name in names]), "data"))(dict(metrics))  # fault


def other_barrier(rank):
    multihost_utils.sync_global_devices("saved" if rank else "evaluated")  # fault


def flag_that_differs_on_the_fast_path(rank):
    for step in range(4):
        float(evaluate_if(shard(1), step % 2 == 0 or step == 2 + rank))  # fault


def flag_in_a_local_array(rank):
    print(evaluate_if(shard(1), jnp.asarray(rank) == 0))  # fault


def flag_in_a_replicated_array(rank):
    print(evaluate_if(shard(1), place(rank == 0, mesh())))  # fault


def length_of_a_loop_from_the_host(rank):
    turns = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, v: v / v.sum(), x))
    turns(shard(1), 2 + rank).block_until_ready()  # fault


def coin_with_a_key_of_its_own(rank):
    step = jax.jit(lambda x, key: jax.lax.cond(jax.random.bernoulli(key, 1.0 - 1e-6), x.sum, lambda: 0.0))
    print(step(shard(1), jax.random.key(rank)))  # fault


def branch_on_sharded_data(rank):
    step = each_device(lambda x: jax.lax.cond(x[0, 0] > 0, lambda: jax.lax.psum(x, "data"), lambda: x))
    step(shard(rank)).block_until_ready()  # fault


def swap_by_key(rank):
    metrics = {name: ord(name) for name in "ab"[:: 1 - 2 * rank]}
    for name, value in metrics.items():
        print(name, float(mean(shard(value))))  # fault


def swap_by_key_of_a_method(rank):
    metrics = {name: shard(ord(name)) for name in "ab"[:: 1 - 2 * rank]}
    print({name: float(value.mean()) for name, value in metrics.items()})  # fault


def swap_by_index_in_a_helper(rank):
    def gather(value):
        return multihost_utils.process_allgather(np.float32(value)).mean()  # fault

    metrics, means = {"a": 1, "b": 2}, {}
    for name in "ab"[:: 1 - 2 * rank]:
        means[name] = gather(metrics[name])


def swap_in_a_list_of_values(rank):
    metrics = {name: shard(ord(name)) for name in "ab"[:: 1 - 2 * rank]}
    print(jax.jit(lambda values: [v.mean() for v in values])(list(metrics.values())))  # fault


def swap_of_objects(rank):
    class Meter:
        def synchronize(self):
            self.value = multihost_utils.process_allgather(np.float32(rank)).mean()  # fault

    meters = {name: Meter() for name in "ab"[:: 1 - 2 * rank]}
    for meter in meters.values():
        meter.synchronize()


def swap_by_variable(rank):
    loss, count = shard(1), shard(2)
    if rank == 0:
        print(mean(loss), mean(count))  # fault
    else:
        print(mean(count), mean(loss))


def two_threads(rank):
    """They happen to take turns."""
    x = shard(1)
    float(mean(x))
    thread = threading.Timer(0.1, lambda: float(mean(x)))  # fault
    thread.start()
    signal.sigtimedwait([], 2)
    float(mean(x))  # fault
    thread.join()


def raises(rank):
    for step in range(3):
        if rank == 1 and step == 2:
            raise ValueError("no more data")  # fault
        float(mean(shard(1)))


def is_killed(rank):
    for step in range(3):
        float(mean(shard(1)))  # fault
        if rank == 1 and step == 1:
            os.kill(os.getpid(), signal.SIGKILL)
