"""A worker's memory in MB during 100,000 failures that each hold a 1 MB local variable, and failures per second."""

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project

JOB_COUNT = 100_000
JOBS_PER_SAMPLE = 10_000


def measure_failures(backend):
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "failing_job.py", parameters={"jobs_per_sample": JOBS_PER_SAMPLE})
        shop.app.enqueue_many(map(shop.raise_error.bind, range(JOB_COUNT)))
        project.run_cli("run", "shop", "--burst")
        assert shop.app.jobs.counts()["failed"] == JOB_COUNT
        samples = project.read_events("memory")

    # The timing starts at the first sample.
    rate = (JOB_COUNT - JOBS_PER_SAMPLE) / (samples[-1].time - samples[0].time)
    memory_sizes = " ".join(str(sample.rss_megabytes) for sample in samples)
    return f"{memory_sizes}; {rate:,.0f} a second"


def main():
    for backend in BACKENDS:
        print(f"  {backend:10}{measure_failures(backend)}", flush=True)
