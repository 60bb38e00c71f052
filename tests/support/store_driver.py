"""Performs a worker's store operations one at a time, with no worker, thread or real clock."""

from stoker import Stoker
from stoker.jobs.failure import Failure
from stoker.jobs.outcome import SUCCEEDED, Outcome
from stoker.store.cluster import alerts, leases
from stoker.store.flow.resolver import run_resolver_round
from stoker.store.jobs import outcomes, recovery, retention, running_jobs
from stoker.store.models import ClaimRequest, JobInsertParams, JobSuccess, WorkerCapabilities
from stoker.store.schedules import firing, revisions
from support.database_clock import DatabaseClock

START_TIME = 1_900_000_000
FAILED = Outcome("failed", "failed", failure=Failure("ValueError", "no"))
RETRIED = Outcome("failed", "scheduled", 5, failure=FAILED.failure)

_APP_NAME = "default"
_DEFAULT_CLAIM_LIMIT = 1000
_LEASE_SECONDS = 10
_RUN_DURATION_SECONDS = 0.5
_ALERT_REDELIVERY_SECONDS = 60


def build_success(claimed_job, *, duration_seconds=0, keep=True, result_json=None):
    """Return an item for the `successes` of `StoreDriver.complete_and_claim`."""
    return JobSuccess(claimed_job.id, claimed_job.fencing_token, duration_seconds, keep, result_json)


class StoreDriver:
    """Acts as the workers of the unnamed app `app`. Schedule methods express times in minutes since `start_time`.

    Args:
        app: The app whose store is driven.
        url: The URL of its database.
        start_time: The Unix timestamp at which the database clock is stopped. None keeps the real clock.
        job_names: The names that the simulated workers can run. The default is every job that `app` declares.

    Attributes:
        clock: The `DatabaseClock`, or None with the real clock.
        store: The store, for store functions that have no method here.
        connection: The store's connection, for tests that open a transaction themselves.
        capacities: The limit and rate capacities that the resolver applies, by semaphore id.
    """

    def __init__(self, app, url, *, start_time=START_TIME, job_names=None):
        self.app = app
        self.url = url
        self.clock = None if start_time is None else DatabaseClock(app, url, start_time)
        self.store = app.context.store_provider.get_store()
        self.connection = self.store.connection
        self.capacities = {}
        self._start_time = start_time
        self._job_names = job_names
        self._last_queue = ""

    # Enqueueing and claiming

    def insert_jobs(self, count=1, name="a", *, queue="q", priority=0, delay=0, at=None, arguments_json=None):
        """Insert `count` jobs and return their ids. By default, the arguments of each are `{"n": index}`."""
        arguments = [arguments_json or f'{{"n":{index}}}' for index in range(count)]
        results = self.connection.insert_jobs(
            [JobInsertParams(name, queue, priority, delay, at, arguments, app=_APP_NAME)]
        )
        return [result.job_id for result in results]

    def complete_and_claim(
        self, limit=0, *, successes=(), worker_id=1, job_names=None, queues=None, free_slots=None, cursor=None
    ):
        """Record `successes` and claim up to `limit` jobs in one round trip, and return the store's response."""
        if free_slots is None:
            free_slots = limit
        capabilities = self._build_capabilities(job_names, queues)
        request = ClaimRequest(worker_id, capabilities, list(successes), limit, free_slots, cursor, self._last_queue)
        response = self.connection.complete_and_claim(request)
        self._last_queue = response.last_queue
        return response

    def claim_jobs(self, limit=_DEFAULT_CLAIM_LIMIT, **options):
        """Claim jobs that are already ready. `options` are those of `complete_and_claim`."""
        return self.complete_and_claim(limit, **options).jobs

    def claim_job_ids(self, limit=_DEFAULT_CLAIM_LIMIT, **options):
        return [claimed_job.id for claimed_job in self.claim_jobs(limit, **options)]

    # Recording outcomes

    def complete_jobs(self, claimed_jobs, *, keep=True):
        """Record successes on the fast path, each lasting 0.5 seconds with the job's id as its result."""
        successes = [
            build_success(job, duration_seconds=_RUN_DURATION_SECONDS, keep=keep, result_json=str(job.id))
            for job in claimed_jobs
        ]
        return self.complete_and_claim(successes=successes)

    def record_outcomes(self, claimed_jobs, outcome=SUCCEEDED):
        """Record `outcome` for each job on the general path, which also updates schedules."""
        results = [outcomes.RunResult(job.id, job.fencing_token, job.schedule_id, outcome) for job in claimed_jobs]
        return outcomes.record_outcomes(self.store, _APP_NAME, results)

    def record_outcome(self, claimed_job, outcome=SUCCEEDED):
        """Record a plain success on the fast path and any other outcome on the general path, as a worker does."""
        if outcome is SUCCEEDED:
            return self.complete_and_claim(successes=[build_success(claimed_job)])
        return self.record_outcomes([claimed_job], outcome)

    def save_checkpoint(self, claimed_job, checkpoint_json):
        """Return whether the store accepted the checkpoint."""
        return running_jobs.save_checkpoint(self.store, claimed_job, checkpoint_json)

    def prune_history(self):
        """Delete one batch of expired history, and return whether more remains."""
        return retention.prune_expired_rows(self.store)

    # Flow control: keys, limits, rates and prerequisites

    def run_resolver_once(self):
        """Process one batch of the resolver's queue, treating every queue partition as served."""
        run_resolver_round(self.store, self.capacities, lambda partition: True)

    def run_resolver(self, advance_seconds=0):
        """Advance the clock, then run the resolver until none of its items is due."""
        if advance_seconds:
            self.clock.now += advance_seconds
        while self._is_resolver_due():
            self.run_resolver_once()

    def resolve_and_claim(self, limit=_DEFAULT_CLAIM_LIMIT):
        self.run_resolver()
        return self.claim_jobs(limit)

    def finish_job(self, claimed_job, outcome=SUCCEEDED):
        """Record `outcome`, then run the resolver."""
        self.record_outcome(claimed_job, outcome)
        self.run_resolver()

    def resolve_states(self, *handles):
        """Run the resolver, then return the state of each job."""
        self.run_resolver()
        return [self.app.jobs.get(handle.id).state for handle in handles]

    # Leases and recovery

    def register_worker(self, worker_id):
        worker_info = leases.WorkerInfo(self._build_capabilities(), "revision", 1, "host", 1, "none.lock")
        leases.create_lease(self.store, worker_id, worker_info, _LEASE_SECONDS)

    def renew_lease(self, worker_id, heartbeat_count):
        """Return whether the worker still had a lease."""
        return leases.renew_lease(self.store, worker_id, heartbeat_count, _LEASE_SECONDS, False)

    def revoke_lease(self, worker_id, heartbeat_count=None):
        """Return whether the lease was revoked. With `heartbeat_count`, a lease that was renewed since is kept."""
        return leases.revoke_lease(self.store, worker_id, heartbeat_count)

    def recover_jobs(self):
        """Release the jobs of the workers that have no lease."""
        return recovery.recover_jobs(self.store, _APP_NAME)

    def revert_lost_runs(self, worker_id):
        recovery.revert_lost_runs(self.store, worker_id)

    # Schedules and alerts

    def register_revision(self, when="* * * * *", app="default", name="report", **options):
        """Store and return a revision of the app `app` that has one schedule, or none if `when` is None."""
        revision_app = Stoker(self.url, name=app)
        if when:
            revision_app.cron(when, name=name, **options)(lambda: None)
        declaration = revisions.AppRevision.from_schedules(app, revision_app.context.registry.schedules, 1, 1)
        self.clock.now += 0.001  # Revisions are ordered by the time of their registration.
        revisions.register_revision(self.store, declaration)
        return declaration

    def set_live_revisions(self, *live):
        """Reconcile the stored schedules as if live workers ran exactly the revisions `live`."""
        live_revisions = {declaration.revision for declaration in live}
        revisions.reconcile_schedules(self.store, live[0].app, lambda: live_revisions)

    def deploy_schedule(self, *args, **options):
        """Register a revision with the arguments of `register_revision`, and make it the only live one."""
        self.set_live_revisions(self.register_revision(*args, **options))

    def fire_schedules_at(self, minute, app="default"):
        """Set the clock to `minute`, fire the due schedules, and return the ticks that became jobs."""
        self.clock.now = self._start_time + minute * 60
        fired_jobs = firing.fire_due_schedules(self.store, app).jobs
        return [round(self._convert_to_minutes(tick), 3) for _, tick, _ in fired_jobs]

    def run_all_jobs(self, outcome=SUCCEEDED):
        """Claim and finish jobs until none is ready. Return their ticks, with one list for each claim."""
        ticks_by_claim = []
        while claimed_jobs := self.claim_jobs():
            ticks_by_claim.append([round(self._convert_to_minutes(job.scheduled_for), 3) for job in claimed_jobs])
            self.record_outcomes(claimed_jobs, outcome)
        return ticks_by_claim

    def get_next_run_minute(self, name="report"):
        next_run_at = self.app.schedules.get(name).next_run_at
        if next_run_at is None:
            return None
        return round(self._convert_to_minutes(next_run_at.timestamp()), 2)

    def list_skips(self, name="report"):
        """Return `(reason, minute of the first tick, tick count)` for each skip, oldest first."""
        skips = reversed(self.app.schedules.skips(name))
        return [(skip.reason, self._convert_to_minutes(skip.first.timestamp()), skip.ticks) for skip in skips]

    def deliver_alerts(self):
        """Mark every due alert as delivered, and return their kinds in sorted order."""
        kinds = []
        while due_alerts := alerts.claim_due_alerts(self.store, _APP_NAME, _ALERT_REDELIVERY_SECONDS):
            kinds += [alert.event.kind for alert in due_alerts]
            delivered_alerts = [alert._replace(delivery_state={"": (alert.event_count, 0)}) for alert in due_alerts]
            alerts.save_delivery_state(self.store, _APP_NAME, delivered_alerts, [""])
        return sorted(kinds)

    def _build_capabilities(self, job_names=None, queues=None):
        if job_names is None:
            job_names = self._job_names or self.app.context.registry.definitions
        return WorkerCapabilities(_APP_NAME, frozenset(job_names), None if queues is None else frozenset(queues))

    def _is_resolver_due(self):
        seconds_until_due = self.complete_and_claim().due_times.next_resolver_item
        return seconds_until_due is not None and seconds_until_due <= 0

    def _convert_to_minutes(self, timestamp):
        return (timestamp - self._start_time) / 60
