"""Times a rehearsal of a small DDP job beside torchrun, for each rank. Arguments give other numbers of ranks."""

import pathlib
import re
import subprocess
import sys
import time

from measure import SERIALIZE, output, seconds

SCRIPT = pathlib.Path(__file__).resolve().parents[1] / "interop/watch/jobs/ok_ddp.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]

peer = seconds(lambda: output(*TORCHRUN, "--nproc-per-node", 4, SCRIPT), runs=3) / 4
print(f"torchrun on 4 ranks: {peer:.2f} s a rank")
for ranks in map(int, sys.argv[1:] or [26, 256, 1024]):
    command = [SERIALIZE, "rehearse", "--ranks", str(ranks), "--python", sys.executable, "--for", "15m", SCRIPT]
    start = time.perf_counter()
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    took = time.perf_counter() - start
    memory = re.findall(r"([\d.]+ .iB) of memory", said)[-1]
    print(f"rehearse on {ranks} ranks: {took:.1f} s and {memory}, {peer * ranks / took:.0f} times as fast for each")
