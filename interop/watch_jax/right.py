"""Jobs that are right, and come close to breaking a rule. Each checks its own numbers.

They run on two processes with two devices each, unless their name says otherwise.
"""

import concurrent.futures
import contextlib
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from processes import each_device, grid, mesh, place, shard

mean = jax.jit(jnp.mean)


def every_way_to_call(rank):
    """This makes 8 calls in each of 3 turns. All turns but the first take the fast path, where there is one."""
    x = shard(rank)
    compiled = jax.jit(jnp.max).lower(x).compile()
    pmapped = jax.pmap(lambda v: jax.lax.psum(v, "i"), "i")
    mapped = each_device(lambda v: jax.lax.psum(v, "data"))
    for turn in range(3):
        assert mean(x) == 0.5
        assert compiled(x) == 1
        assert x.sum() == 8
        assert np.asarray(pmapped(np.ones(2))).tolist() == [4, 4]
        assert mapped(x).addressable_data(0)[0, 0] == 2
        assert multihost_utils.process_allgather(np.int32(rank)).tolist() == [0, 1]
        assert multihost_utils.broadcast_one_to_all(np.int32(rank + 5)) == 5
        multihost_utils.sync_global_devices(f"turn {turn}")


def donated_state_with_a_key(rank):
    def update(state, x):
        key, noise = jax.random.split(state["key"])
        return {"key": key, "w": state["w"] + x.mean() + 0 * jax.random.normal(noise)}

    replicated = NamedSharding(mesh(), jax.P())
    state = jax.jit(lambda: {"key": jax.random.key(0), "w": jnp.zeros(())}, out_shardings=replicated)()
    update = jax.jit(update, donate_argnums=0)
    for _ in range(4):
        before, state = state, update(state, shard(rank))
    assert before["w"].is_deleted()
    assert state["w"] == 2


def no_arguments(rank):
    sharding = NamedSharding(mesh(), jax.P("data"))
    total = jax.jit(lambda: jnp.sin(jax.lax.with_sharding_constraint(jnp.arange(4.0), sharding)).sum())
    assert total() == total() == total()


def gradient_without_jit(rank):
    for _ in range(2):
        assert jax.grad(lambda w: mean(w * shard(rank)))(1.0) == 0.5


def callback_in_the_module(rank):
    seen = []

    @jax.jit
    def logged(x, on):
        jax.debug.callback(seen.append, 1)
        return jax.lax.cond(on, x.sum, lambda: 0.0)

    for _ in range(2):
        assert logged(shard(1), True) == 16


def one_process_prints_from_the_module(rank):
    """Only its module keeps the first argument, so the others have other numbers there."""

    @jax.jit
    def step(label, x, on):
        y = jnp.sin(x)
        if rank == 0:
            jax.debug.print("step {}", label)
        return jax.lax.cond(on, y.sum, lambda: 0.0)

    for turn in range(2):
        assert step(turn + 5, shard(1), True) > 0


def permute_and_all_to_all(rank):
    for _ in range(2):
        assert jnp.roll(shard(rank), 2, 0).addressable_data(0)[0, 0] == 1 - rank
        assert each_device(lambda v: jax.lax.all_to_all(v, "data", 1, 0, tiled=True))(shard(rank)).sum() == 8


def shard_map_without_jit(rank):
    total = jax.shard_map(lambda v: jax.lax.psum(v, "data"), mesh=mesh(), in_specs=jax.P("data"), out_specs=jax.P())
    for _ in range(2):
        assert np.asarray(total(shard(1)))[0, 0] == 4


def collectives_within_one_process(rank):
    x = place(np.ones((2, 4), np.float32), grid(), "hosts", "local")
    for _ in range(2 * rank):
        assert x.sum(1).addressable_data(0)[0] == 4
        assert jax.pmap(lambda v: jax.lax.psum(v, "i"), "i", devices=jax.local_devices())(np.ones(2))[0] == 2


def elementwise_work_on_one_process(rank):
    if rank == 0:
        assert (shard(1) * 2).addressable_data(0)[0, 0] == 2


def compiled_and_never_run(rank):
    if rank == 1:
        jax.jit(jnp.prod).lower(shard(1)).compile()
    assert mean(shard(1)) == 1


def one_computation_under_two_names(rank):
    def by_leader(batch):
        return batch.min()

    def by_follower(x):
        return x.min()

    for _ in range(2):
        assert jax.jit(by_follower if rank else by_leader)(shard(rank)) == 0


def constant_after_the_collective(rank):
    own = each_device(lambda v: jax.lax.psum(v, "data") + rank)(shard(1))
    assert own.addressable_data(0)[0, 0] == 4 + rank


def traced_in_another_order(rank):
    names = ["a", "b"][:: 1 - 2 * rank]
    total = each_device(lambda m: {name: jax.lax.psum(m[name], "data") for name in names})
    assert total({"a": shard(1), "b": shard(2)})["b"].addressable_data(0)[0, 0] == 8


def host_value_that_decides_no_collective(rank):
    @jax.jit
    def step(x, noisy, evaluate):
        x = jax.lax.cond(noisy, jnp.sin, jnp.cos, x)
        return jax.lax.cond(evaluate, x.sum, lambda: 0.0)

    for turn in range(4):
        assert (step(shard(1), rank == 0, turn % 2 == 0) > 0) == (turn % 2 == 0)


def equal_host_values_of_different_types(rank):
    step = jax.jit(lambda x, limit: jax.lax.cond(limit > 0, x.sum, lambda: 0.0))
    for _ in range(2):
        assert step(shard(1), np.float32(0.1) if rank else 0.1) == 16


def flag_that_is_agreed_first(rank):
    def stop_if_any(flag):
        anyone = jax.lax.pmax(flag, "data")
        return jax.lax.cond(anyone[0, 0] > 0, lambda: jax.lax.psum(flag, "data"), lambda: flag)

    assert each_device(stop_if_any)(shard(rank)).addressable_data(0)[0, 0] == 2


def equal_flags_on_each_device(rank):
    step = jax.pmap(lambda x, on: jax.lax.cond(on, lambda: jax.lax.psum(x, "i"), lambda: x), "i")
    for _ in range(2):
        assert np.asarray(step(np.ones(2), np.ones(2, bool))).tolist() == [4, 4]


def loop_until_it_converges(rank):
    halve = jax.jit(lambda x: jax.lax.while_loop(lambda v: v.sum() > 1, lambda v: v / 2, x).sum())
    for _ in range(2):
        assert halve(shard(rank + 1)) <= 1


def one_call_from_two_lines(rank):
    for turn in range(4):
        if (turn + rank) % 2:  # noqa: SIM108
            value = mean(shard(1))
        else:
            value = mean(shard(0))
        assert value == 0.5


def source_that_changes(rank):
    def send(value):
        return multihost_utils.broadcast_one_to_all(np.int32(value), is_source=True)

    def receive():
        return multihost_utils.broadcast_one_to_all(np.int32(0), is_source=False)

    for source in 0, 1, 0:
        assert (send(7) if rank == source else receive()) == 7


def files_in_an_order_of_its_own(rank):
    update = jax.jit(lambda w, batch: (w + batch.mean(), batch.mean()))
    files = {name: shard(ord(name)) for name in "ab"[:: 1 - 2 * rank]}
    w, losses, total = 0.0, {}, 0.0
    for name, batch in files.items():
        w, losses[name] = update(w, batch)
    for _name, batch in files.items():
        total += mean(batch)
    assert w == total == sum(mean(batch) for batch in files.values()) == 97 + 98


def dict_that_jax_sorts(rank):
    metrics = {name: np.float32(ord(name)) for name in "ab"[:: 1 - 2 * rank]}
    assert multihost_utils.process_allgather(metrics)["a"].tolist() == [97, 97]
    for name in sorted(metrics):
        assert mean(shard(metrics[name])) == ord(name)


def call_that_is_refused(rank):
    x = shard(1)
    x.delete()
    if rank == 0:
        with contextlib.suppress(RuntimeError, ValueError):
            mean(x)
    assert mean(shard(1)) == 1


def calls_from_a_pool(rank):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            assert pool.submit(mean, shard(1)).result() == mean(shard(1))


def caches_cleared_on_one_process(rank):
    for _ in range(3):
        assert mean(shard(1)) == 1
        if rank == 0:
            jax.clear_caches()


def slow_checkpoint(rank):
    heavy = jax.jit(lambda x: (x.T @ x).sum())
    x = shard(1, 1024)
    heavy(x).block_until_ready()
    if rank == 0:
        time.sleep(7)  # late
    assert heavy(x) == 2 << 20


def pairs_of_four(rank):
    """Each pair has a mesh of its own and takes its own number of steps. Then they do so on a mesh of all."""
    devices = np.array(jax.devices()).reshape(2, 2)
    x = place(np.ones(1, np.float32), Mesh(devices[rank // 2], ("data",)), "data")
    y = place(np.ones((1, 1), np.float32), Mesh(devices, ("pair", "data")), "pair", "data")
    for _ in range(1 + rank // 2):
        assert float(x.sum()) == y.sum(1).addressable_data(0)[0] == 2
    assert y.sum() == 4
