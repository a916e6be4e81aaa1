"""What `serialize watch` adds to a call of a jitted function, beside JAX's plain dispatch.

Two processes call twins of one function in turn, of which only one is recorded. The time is the CPU time of the calling
thread. A network would hide the recorder's cost, so the first rows record a function that has no collective.
"""

import os
import socket
import statistics
import sys
import time
from typing import Any
from unittest import mock

from measure import SERIALIZE, output

ROUNDS = 15


def be_rank(rank: int, address: str) -> None:
    import jax
    import numpy as np
    from lockstep_recorder.jax import peers

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("data",)), jax.P("data"))

    def twin(arrays: list[Any], communicates: bool, recorded: bool) -> Any:
        function = jax.jit(lambda xs: [xs[0] + (xs[0].sum() if communicates else 1), *(x + 1 for x in xs[1:])])
        with mock.patch.object(peers, "joined", return_value=[0, 1] if recorded else [rank]):
            jax.block_until_ready(function(arrays))
        return function

    def microseconds(function: Any, arrays: list[Any], calls: int) -> float:
        start = time.thread_time()
        for _ in range(calls):
            result = function(arrays)
        used = time.thread_time() - start
        jax.block_until_ready(result)
        return used / calls * 1e6

    for communicates in False, True:
        for count, calls in (1, 200), (300, 20):
            arrays = [jax.make_array_from_process_local_data(sharding, np.ones(8, np.float32)) for _ in range(count)]
            twins = [twin(arrays, communicates, recorded) for recorded in (False, True)]
            rounds = [[microseconds(function, arrays, calls) for function in twins] for _ in range(ROUNDS)]
            plain, watched = map(statistics.median, zip(*rounds, strict=True))
            if rank == 0:
                what = f"{count} arrays, {'an all-reduce over gloo' if communicates else 'dispatch alone'}"
                print(f"{what}: {plain:.0f} us plain, {watched:.0f} us watched, {watched / plain:.2f} times")


def main() -> None:
    if len(sys.argv) > 1:
        be_rank(int(sys.argv[1]), sys.argv[2])
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(JAX_PLATFORMS="cpu", GLOO_SOCKET_IFNAME="lo")
    both = '"$0" "$1" 1 "$2" & "$0" "$1" 0 "$2" && wait $!'
    lines = output(SERIALIZE, "watch", "--", "sh", "-c", both, sys.executable, __file__, address).splitlines()
    print(*(line for line in lines if " us plain" in line), sep="\n")


if __name__ == "__main__":
    main()
