"""Threads: slow calls that the control loop must be able to abandon, and prefetching."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_THREAD_COUNT = 4


def run_in_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call ``function`` in a daemon thread, which, unlike a pool's, does not keep the process alive if it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="background call", daemon=True).start()
    return future


def prefetch_results[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like ``map``, but threads compute a few results ahead. Results and exceptions keep the order of ``items``."""
    thread_count, iterator = min(os.cpu_count() or 1, _MAX_THREAD_COUNT), iter(items)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        while True:
            try:
                pending.append(pool.submit(function, next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            if len(pending) > thread_count + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
