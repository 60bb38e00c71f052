"""Enqueues 32 MB of arguments in one call, and prints how many bytes the peak resident memory grew by.

The argument selects the enqueue options: "plain", "batch" or "transaction".
"""

import sqlite3
import sys
from pathlib import Path

import psutil

from stoker import Stoker

app = Stoker("sqlite:///jobs.db")
job = app.job(lambda text: None, name="work")
job.enqueue("")
if sys.argv[1] == "batch":
    job = job.using(batch="b")
elif sys.argv[1] == "transaction":
    job = job.using(tx=sqlite3.connect("jobs.db"))

initial_bytes = psutil.Process().memory_info().rss
app.enqueue_many(job.bind("x" * 1000) for _ in range(32_000))
peak_kilobytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
print(peak_kilobytes * 1024 - initial_bytes)
