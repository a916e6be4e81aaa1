"""Times the host backend's all-reduce on 2 ranks beside Open MPI's shared memory."""

import json
import os
import tempfile
from pathlib import Path

from measure import SERIALIZE, output

SIZES = [4 << 10, 1 << 20, 64 << 20]
MPIRUN = "mpirun --oversubscribe -np 2 --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"


def main(peer: Path) -> None:
    output("mpicc", "-O2", Path(__file__).with_name("mpi_allreduce.c"), "-o", peer)
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    theirs = [float(line.split()[1]) for line in output(*MPIRUN.split(), *as_root, peer, *SIZES).splitlines()]
    ours = output(SERIALIZE, "bench", "allreduce", "--backend", "host", "--json", "--bytes", ",".join(map(str, SIZES)))
    for row, mpi in zip(json.loads(ours)["results"], theirs, strict=True):
        size, host = row["bytes"], row["time_us"]
        print(f"{size:>9} bytes: host {host:.1f} us, Open MPI {mpi:.1f} us, {mpi / host:.1f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "peer"))
