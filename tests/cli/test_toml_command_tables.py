"""The `[commands.NAME]` tables of a `stoker.toml`."""

import json
from pathlib import Path

import pytest

from stoker import ConfigurationError
from stoker.cli.toml_config import build_app
from support.waiting import wait_until


def test_worker_runs_commands_declared_in_toml_file(project):
    config_directory = project.directory / "etc"
    config_directory.mkdir()
    (config_directory / "stoker.toml").write_text("""
        [commands.backup]
        run = "echo $GREETING >> output"
        env = {GREETING = "hello"}
        cron = "* * * * * *"
        tz = "Asia/Tokyo"
        retries = {count = 2, delay = "5m"}
        timeout = "2h"

        [commands.chain]
        steps = [{run = ["echo", "one"]}, {run = "exit 1"}, {run = "echo three"}]
        keep_going = true
        retries = 0
    """)
    output_path = config_directory / "output"
    job_id = project.run_cli("enqueue", "etc/stoker.toml", "chain").stdout.strip()

    project.start_worker(target="etc/stoker.toml", STOKER_URL=project.url)

    wait_until(output_path.exists)
    wait_until(lambda: output_path.read_text().startswith("hello\nhello\n"))
    job = json.loads(project.run_cli("jobs", "show", job_id, "--json").stdout)
    assert job["state"] == "failed"
    assert job["runs"][0]["output"] == "one\nthree\n"


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ('run = "a"\ntimout = 5', 'command "x": there is no option "timout". Did you mean "timeout"'),
        ('run = "a"\nretries = {cuont = 1}', 'Did you mean "count"'),
        ('run = "a"\n[command.y]', 'Did you mean "commands"'),
        ('run = "a"\nrrule = "FREQ=DAILY"\ntz = "UTC"\nanchor = 2027-01-04T03:00:00+09:00', "Make them agree"),
        ("run = 5", "run has the wrong kind of value"),
        ("run = []", "run must be a non-empty list"),
        ('cron = "@daily"', "needs either run or steps"),
        ('run = "a"\ntimeout = "soon"', "not a duration"),
        ('run = "a"\ncron = "0 0 9 * * 1"', "is ambiguous"),
        ('run = "a"\ntz = "UTC"', "no time to run at"),
        ('run = "a"\ncron = "@daily"\nanchor = 2027-01-01T00:00:00Z', "anchor goes with every or rrule"),
        ('run = "a"\ncron = "@daily"\nstart = 2027-01-01T00:00:00', "no time zone"),
        ('run = "C:\\Users\\a.exe"', "single quotes"),
    ],
)
def test_invalid_command_table_raises_specific_error(table, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        build_app(f"[commands.x]\n{table}", Path())
