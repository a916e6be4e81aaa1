"""The peer of BenchmarkHandOff: prints the seconds that one signal takes through
a multiprocessing queue, in a steady stream between two processes.

usage: peer.py QUEUE_SIZE
"""

import multiprocessing
import sys
import time
from multiprocessing.queues import Queue

SIGNALS = 50_000


def produce(queue: Queue) -> None:
    for request in range(SIGNALS + 1):
        queue.put((0, request % 100))


def main() -> None:
    queue = multiprocessing.Queue(int(sys.argv[1]))
    producer = multiprocessing.Process(target=produce, args=(queue,))
    producer.start()
    queue.get(timeout=60)  # so that starting the process is not counted
    start = time.perf_counter()
    for _ in range(SIGNALS):
        queue.get()
    print((time.perf_counter() - start) / SIGNALS)
    producer.join()


if __name__ == "__main__":
    main()
