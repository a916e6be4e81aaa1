"""PyTorch's side of BenchmarkRows: times each operation named on a line of input.

usage: peer.py THREADS TABLE_ROWS BATCH WIDTH
"""

import sys
import time

import torch

threads, height, batch, width = map(int, sys.argv[1:])
torch.set_num_threads(threads)
table, rows = torch.ones(height, width), torch.ones(batch, width)
ids = torch.randint(height, (batch,))
operations = {
    "Pull": lambda: torch.index_select(table, 0, ids),
    "PullInto": lambda: torch.index_select(table, 0, ids, out=rows),
    "Push": lambda: table.index_copy_(0, ids, rows),
}
for line in sys.stdin:
    start = time.perf_counter()
    operations[line.strip()]()
    print(time.perf_counter() - start, flush=True)
