"""Runs a command, and prints its times and its peak memory.

A process starts with its parent's peak as its own, so this small one stands between the benchmark and what it times.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    result = subprocess.run(sys.argv[1:], capture_output=True, text=True)
    seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    measured = {"seconds": seconds, "cpu": used.ru_utime + used.ru_stime, "megabytes": megabytes}
    print(json.dumps(measured | {"code": result.returncode, "out": result.stdout[-999:], "err": result.stderr[-999:]}))
