"""Runs independent jobs in a process pool or on a Ray cluster."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from urllib.parse import urlsplit

from potvla.errors import PotvlaError, needs_extra

_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
"""Each worker has one core."""


def run_all[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], on_worker_crash: Callable[[Job], Result] | None = None
) -> Iterator[Result]:
    """Yield results in job order. A job that crashes its worker even in isolation yields ``on_worker_crash(job)``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name, value in _ONE_THREAD.items():
        os.environ.setdefault(name, value)
    done, is_isolated = 0, False
    while done < len(jobs):
        batch = jobs[done : done + 1 if is_isolated else None]
        pool = ProcessPoolExecutor(min(cores, len(batch)), multiprocessing.get_context("spawn"), _exit_with_parent)
        try:
            for result in pool.map(function, batch):
                done, is_isolated = done + 1, False
                yield result
        except BrokenProcessPool:
            if is_isolated:
                if on_worker_crash is None:
                    raise PotvlaError(f"a worker process died on job {done + 1} of {len(jobs)}") from None
                yield on_worker_crash(jobs[done])
            done, is_isolated = done + is_isolated, not is_isolated
        finally:
            pool.shutdown(cancel_futures=True)


def run_on_ray[Job, Result](
    address: str, function: Callable[[Job], Result], jobs: Sequence[Job], on_worker_crash: Callable[[Job], Result]
) -> Iterator[Result]:
    """Like ``run_all``, on a Ray cluster. Every node needs this version of potvla."""
    with needs_extra("ray"):
        import ray

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if ":" in address:  # Ray itself would keep trying for many minutes.
            url = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((url.hostname, url.port or 0), timeout=5).close()
        ray.init(address, log_to_driver=False, logging_level="ERROR", runtime_env={"env_vars": _ONE_THREAD})
    except (OSError, ValueError) as error:
        raise PotvlaError(f"--ray {address}: no Ray cluster answers there: {error}") from None
    try:
        remote = ray.remote(num_cpus=1, max_retries=1)(lambda job: function(job))  # Ray refuses a partial.
        for job, pending in [(job, remote.remote(job)) for job in jobs]:
            try:
                yield ray.get(pending)
            except ray.exceptions.WorkerCrashedError:
                yield on_worker_crash(job)
            except ray.exceptions.RayError as error:
                raise PotvlaError(f"--ray {address}: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ray.shutdown()


def _exit_with_parent() -> None:
    """Leave SIGINT to the parent, and exit when it dies; otherwise the worker would wait for jobs indefinitely."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
