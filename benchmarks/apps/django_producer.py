"""Enqueues the task of `django_tasks.py`, installed as `shop`, for one second. Prints the job count and the rate.

Standard input holds the task's argument as JSON.
"""

import json
import sys
import time

import django.db

import shop

value = json.load(sys.stdin)
started_at = time.monotonic()
job_count = 0
while time.monotonic() < started_at + 1:
    with django.db.transaction.atomic():
        shop.noop.enqueue(value)
    job_count += 1
print(job_count, job_count / (time.monotonic() - started_at))
