"""Job states, and the thresholds at which lost runs isolate or fail a job."""

from typing import Literal

type State = Literal["scheduled", "blocked", "ready", "running", "succeeded", "failed", "cancelled"]

LIVE_STATES: tuple[State, ...] = ("scheduled", "blocked", "ready", "running")
FINAL_STATES: tuple[State, ...] = ("succeeded", "failed", "cancelled")
STATES = LIVE_STATES + FINAL_STATES

# A run is lost when its worker dies. The job may be the cause, so it is isolated further as it loses more runs.

# The job runs in a child process, where a crash affects no other job.
ISOLATE_AFTER_LOST_RUNS = 2
# A child process did not help, so each machine runs only one such job at a time.
SERIALIZE_AFTER_LOST_RUNS = 3
# The worker temporarily starts no other job, so that another crash can be attributed to this job.
EXCLUSIVE_AFTER_LOST_RUNS = 5
# The job fails once it has lost `FAIL_AFTER_LOST_RUNS` runs, and it was its worker's only job in each of the last
# `FAIL_AFTER_SOLE_LOSSES` of them.
FAIL_AFTER_LOST_RUNS = 5
FAIL_AFTER_EXCLUSIVE_LOST_RUNS = 3
