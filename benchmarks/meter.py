"""Run a command, then print its exit code and its peak memory in kilobytes: each of its processes' peaks, added up.

A forked child inherits its parent's peak, so this slim process stands between a benchmark and what it measures.
"""

import _thread
import os
import sys
import time

peaks = {}


def text_of(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 10_000).decode()
    finally:
        os.close(descriptor)


def watch(job):
    while True:
        time.sleep(0.02)
        try:
            for helper in text_of(f"/proc/{job}/task/{job}/children").split():
                peaks[helper] = int(text_of(f"/proc/{helper}/status").split("VmHWM:")[1].split()[0])
        except (OSError, IndexError):
            continue  # it has just ended


job = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
_thread.start_new_thread(watch, (job,))
_, code, use = os.wait4(job, 0)
# The kernel gives the largest peak of the job and its helpers, which is at least the job's own.
print("\n", code, use.ru_maxrss + sum(peaks.values()))
