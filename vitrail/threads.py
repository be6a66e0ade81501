"""Work that releases the interpreter's lock, such as decoding, done a little ahead of its reader."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

THREADS = min(os.process_cpu_count() or 1, 8)


def ahead[In, Out](work: Callable[[In], Out], inputs: Iterable[In]) -> Iterator[Out]:
    """In order. It holds only a few results at a time."""
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(work, inputs, buffersize=2 * THREADS)
