"""Behaviour of `stoker import` that crontabs and Task Scheduler exports share."""

from datetime import datetime
from itertools import islice, takewhile
from pathlib import Path

import pytest

from stoker import ConfigurationError
from stoker.cli.commands.import_files import import_files
from stoker.cli.files import read_text
from stoker.cli.toml_config import build_app
from support.importer_samples import EXPECTED_RESULTS, SAMPLES_DIRECTORY, run_import
from support.ticks import DAY_SECONDS


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("sample_name", EXPECTED_RESULTS["files"])
def test_imported_schedules_fire_at_expected_times(sample_name):
    expected_schedules = EXPECTED_RESULTS["files"][sample_name]
    after = parse_timestamp(EXPECTED_RESULTS["after"])
    week_end = after + 7 * DAY_SECONDS

    app = build_app(run_import(sample_name).stdout, Path())

    specs = app.context.registry.schedules.values()
    assert len(specs) == len(expected_schedules)
    for spec, expected in zip(specs, expected_schedules, strict=True):
        expected_ticks = [parse_timestamp(tick) for tick in expected["next"]]
        first_ticks = islice(spec.timetable.iterate_ticks(after, effective_since=after), len(expected_ticks))
        assert list(first_ticks) == expected_ticks

        week_ticks = takewhile(
            lambda tick: tick <= week_end, spec.timetable.iterate_ticks(after, effective_since=after)
        )
        assert len(list(week_ticks)) == expected["in_7_days"]


@pytest.mark.parametrize(
    ("sample_name", "feature"),
    [
        ("crontabs/04-cron-d-vars.system", "MAILTO"),
        ("crontabs/06-reboot.user", "@reboot"),
        ("tasks/12-boot-and-daily.xml", "BootTrigger"),
        ("tasks/13-logon-restart.xml", "LogonTrigger"),
        ("tasks/14-event.xml", "EventTrigger"),
    ],
)
def test_unsupported_feature_is_reported_on_stderr_and_in_comment(sample_name, feature):
    output = run_import(sample_name)

    comments = [line for line in output.stdout.splitlines() if line.startswith("#")]
    assert feature in output.stderr
    assert any(feature in comment for comment in comments)


@pytest.mark.parametrize("sample_name", ["crontabs/15-manual-corners.user", "tasks/09-every-3-days-and-monthly.xml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_output_does_not_depend_on_encoding_or_line_endings(tmp_path, sample_name, encoding):
    path = tmp_path / Path(sample_name).name
    path.write_text(read_text(SAMPLES_DIRECTORY / sample_name), encoding, newline="\r\n")

    assert run_import(path).stdout == run_import(sample_name).stdout


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(b"#" * 5_000_001, "over the limit of 5 MB", id="oversized"),
        pytest.param(b'<!DOCTYPE t [<!ENTITY a "aaaa">]><Task>&a;</Task>', "entity definitions", id="xml_entity"),
        pytest.param(b"<Task><Triggers>", "not well-formed", id="truncated_xml"),
        pytest.param(b"<html/>", "no <Task>", id="wrong_root_element"),
        pytest.param(b"\n0 25 * * * echo", "line 2: .*bad hour", id="invalid_hour"),
        pytest.param(b"0 5 * * * root echo", "--system", id="system_crontab"),
        pytest.param(b"0 0 5 * * * echo", "where the command should", id="six_fields"),
        pytest.param(b"", "no command", id="empty"),
        pytest.param(b"0 5 * * echo", "line 1: .*five time fields", id="four_fields"),
        pytest.param(b"\n# caf\xe9 \n", "line 2 is neither UTF-8 nor UTF-16", id="latin_1"),
    ],
)
def test_invalid_file_is_rejected_without_output(tmp_path, capsys, content, expected_message):
    path = tmp_path / "input"
    path.write_bytes(content)

    with pytest.raises(ConfigurationError, match=expected_message):
        import_files(path, tz=EXPECTED_RESULTS["zone"])

    assert capsys.readouterr().out == ""
