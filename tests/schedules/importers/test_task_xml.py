"""Conversion of the settings and actions of a Task Scheduler export."""

import re

import pytest

from stoker.cli.files import read_text
from support.importer_samples import SAMPLES_DIRECTORY, run_import


@pytest.mark.parametrize(
    ("sample_name", "expected_options"),
    [
        (
            "tasks/01-daily-stop-existing.xml",
            {
                "run": r"C:\Windows\System32\cmd.exe /c echo sync >> NUL 2>&1",
                "cwd": r"C:\Example Jobs",
                "shell": False,
                "overlap": "replace",
                "misfire": "latest",
                "timeout": "2h",
                "retries": 0,
            },
        ),
        ("tasks/02-daily-offset-delay.xml", {"jitter": "20m", "timeout": "3d"}),
        ("tasks/12-boot-and-daily.xml", {"timeout": "10m", "misfire": "skip"}),
        ("tasks/13-logon-restart.xml", {"retries": {"count": 4, "delay": "1m"}, "timeout": None}),
        ("tasks/16-schema-corners.xml", {"paused": True, "overlap": "queue"}),
    ],
)
def test_task_settings_are_converted_to_command_options(sample_name, expected_options):
    (command,) = run_import(sample_name).commands

    assert {name: command.get(name) for name in expected_options} == expected_options


def test_task_that_never_fires_is_imported_without_schedule(tmp_path):
    xml = read_text(SAMPLES_DIRECTORY / "tasks/05-monthly-last.xml")
    xml = re.sub(r"<Months>.*</Months>", "<Months><February/></Months>", xml, flags=re.DOTALL)
    xml = xml.replace("<Day>Last<", "<Day>31<")
    xml = xml.replace("</Settings>", "<ExecutionTimeLimit>P0Y0M1DT0H</ExecutionTimeLimit></Settings>")
    path = tmp_path / "february-31.xml"
    path.write_text(xml)

    output = run_import(path)

    (command,) = output.commands
    assert "cron" not in command
    assert command["timeout"] == "1d"
    assert "never fires" in output.stderr


def test_multiple_actions_are_converted_to_steps(tmp_path):
    extra_actions = r"<SendEmail/><Exec><Command>C:\My Tools\b.exe</Command></Exec>"
    xml = read_text(SAMPLES_DIRECTORY / "tasks/04-monthly.xml")
    path = tmp_path / "multiple-actions.xml"
    path.write_text(xml.replace("</Exec>", f"</Exec>{extra_actions}"))

    output = run_import(path)

    assert output.commands[0]["steps"] == [{"run": "cmd.exe /c echo monthly"}, {"run": r'"C:\My Tools\b.exe"'}]
    assert "SendEmail" in output.stderr
