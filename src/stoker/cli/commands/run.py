"""`stoker run`."""

from contextlib import ExitStack
from functools import partial

from stoker.cli.arguments import HostNamesOption
from stoker.cli.metrics import initialize_worker_metrics, prepare_metrics_server
from stoker.cli.reload import run_with_reload
from stoker.cli.servers import DashboardServer
from stoker.cli.target import load_context_in_child
from stoker.durations import to_seconds
from stoker.errors import ConfigurationError
from stoker.runtime import logging_config
from stoker.runtime.supervisor.sidecar import SidecarTask
from stoker.runtime.supervisor.supervisor import Supervisor, SupervisorOptions
from stoker.runtime.worker.options import WorkerOptions

_BYTES_PER_MEGABYTE = 2**20


def run_app(
    target: str,
    /,
    *,
    concurrency: int = 10,
    processes: int = 1,
    queues: str | None = None,
    grace: str = "25s",
    burst: bool = False,
    reload: bool = False,
    max_jobs: int | None = None,
    max_memory: int | None = None,
    probes: str | None = None,
    web: str | None = None,
    hosts: HostNamesOption = (),
    metrics: str | None = None,
    url: str | None = None,
    log_level: logging_config.LogLevel = "info",
    log_format: logging_config.LogFormat = "text",
) -> int:
    """Run an application's jobs, schedules and services until SIGTERM or Ctrl-C.

    Parameters
    ----------
    target
        module:app, a .py file or a .toml file.
    concurrency
        Jobs at a time in each worker process.
    processes
        Worker processes.
    queues
        Serve only these queues, as a,b. Default: all.
    grace
        The longest that a shutdown may take.
    burst
        Exit once no job is ready and the claimed jobs have finished.
    reload
        Restart when a .py or .toml file in this directory changes. For development.
    max_jobs
        Replace a worker process after it has claimed this many jobs.
    max_memory
        Replace a worker process once it uses this many MB.
    probes
        Answer /readyz and /livez at [HOST:]PORT. The host is 127.0.0.1 unless given.
    web
        Serve the dashboard at [HOST:]PORT, as `stoker web` does.
    metrics
        Serve Prometheus metrics at [HOST:]PORT.
    url
        Use this database in place of the application's.
    log_level
        At "info", every start and finish of a job is logged.
    log_format
        "json" writes one object a line.
    """
    for option, count in (("--processes", processes), ("--max-memory", max_memory)):
        if count is not None and count < 1:
            raise ConfigurationError(f"{option} must be at least 1, got {count}.")
    worker_options = WorkerOptions(concurrency=concurrency, queues=queues, burst=burst, max_jobs=max_jobs)
    grace_seconds = to_seconds(grace, "grace", positive=True)
    logging_config.configure_logging(log_level, log_format)
    with ExitStack() as stack:
        sidecars: dict[str, SidecarTask] = {}
        if web:
            sidecars["the dashboard"] = DashboardServer.bind(web, read_only=False, hosts=hosts).serve_forever
        if metrics:
            sidecars["metrics"] = stack.enter_context(prepare_metrics_server(metrics))
        supervisor_options = SupervisorOptions(
            processes=processes,
            grace=grace_seconds,
            max_memory=None if max_memory is None else max_memory * _BYTES_PER_MEGABYTE,
            probes=probes,
            sidecars=sidecars,
            initialize_worker=initialize_worker_metrics if metrics else None,
        )
        # A partial of a module-level function, because `--reload` pickles it for a child process.
        run_supervisor = partial(
            _run_supervisor,
            target=target,
            url=url,
            log_level=log_level,
            log_format=log_format,
            worker_options=worker_options,
            supervisor_options=supervisor_options,
        )
        return run_with_reload(run_supervisor) if reload else run_supervisor()


def _run_supervisor(
    *,
    target: str,
    url: str | None,
    log_level: logging_config.LogLevel,
    log_format: logging_config.LogFormat,
    worker_options: WorkerOptions,
    supervisor_options: SupervisorOptions,
) -> int:
    logging_config.configure_logging(log_level, log_format)
    load_context = partial(load_context_in_child, target, url, log_level, log_format)
    return Supervisor(load_context, worker_options, supervisor_options).run()
