"""Runs a command, and then prints its milliseconds and its peak memory in KiB on a line of their own.

A process starts with the peak of the one that it was forked from, so that one has to be small.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    print(f"\n{(time.perf_counter() - start) * 1000} {usage.ru_maxrss}")
    sys.exit(os.waitstatus_to_exitcode(status))
