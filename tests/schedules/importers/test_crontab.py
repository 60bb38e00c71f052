"""Conversion of a crontab's commands, variables and accounts."""

from support.importer_samples import run_import

EDGE_CASES_SAMPLE = "crontabs/15-manual-corners.user"


def test_entry_is_converted_to_command_with_cron_semantics():
    command = run_import(EDGE_CASES_SAMPLE).commands[0]

    assert command == {
        "run": "cat",
        "stdin": "line one\n\nline three\n",
        "env": {"GREETING": " padded "},
        "cwd": "~",
        "cron": "0 21 * * mon-fri",
        "tz": "America/New_York",
        "misfire": "skip",
        "overlap": "allow",
        "retries": 0,
    }


def test_unescaped_percent_sign_ends_command_with_warning():
    output = run_import(EDGE_CASES_SAMPLE)

    assert output.commands[1]["run"] == "echo $(date +"
    assert "line 3: a bare %" in output.stderr


def test_escaped_percent_sign_is_kept_in_command():
    command = run_import("crontabs/12-cron-tz.user").commands[0]

    assert "+%Y/%m" in command["run"]


def test_trailing_comment_is_kept_in_command():
    command = run_import(EDGE_CASES_SAMPLE).commands[2]

    assert command["run"] == "echo named # stays in the command"


def test_reassigned_variables_apply_to_later_entries():
    command = run_import(EDGE_CASES_SAMPLE).commands[-1]

    assert command["env"] == {"GREETING": "changed"}
    assert command["tz"] == "Europe/Berlin"


def test_system_crontab_sets_user_of_each_command():
    commands = run_import("crontabs/04-cron-d-vars.system").commands

    assert [command["user"] for command in commands] == ["app-sync", "root"]
