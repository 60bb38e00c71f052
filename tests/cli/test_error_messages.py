"""Invalid input exits with one error message, no traceback of Stoker's code and no side effect."""

import pytest

from support.ports import find_free_port


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("run missing:app", 'no module "missing"'),
        ("run missing.py", "there is no file"),
        ("run shop:application", "Give shop:app"),
        ("run json", "has no Stoker object"),
        ("run broken.py", "ModuleNotFoundError: No module named 'absent'"),
        ("run ambiguous.py --processes 3", "weekday 1 is Monday in Cronos and Sunday in Quartz"),
        ("run shop --concurrency 0", "concurrency must be an integer of at least 1, got 0"),
        ("run shop --grace soon", "not a duration"),
        ("run shop --url postgresql://127.0.0.1:{unused_port}/shop", "cannot connect to postgresql://127.0.0.1"),
        ("status --url jobs.db", "does not start with a scheme"),
        ("enqueue shop shop", "It has: ship"),
        ("enqueue shop ship order=seven", 'argument "order" does not match'),
        ("enqueue shop ship 7", "name=value"),
        ("enqueue shop ship order=7 --at 2027-01-01T09:00", "no time zone"),
        ("jobs show 99", "there is no job 99"),
    ],
)
def test_invalid_input_prints_one_error_message(sqlite_project, sqlite_shop, command_line, expected_message):
    (sqlite_project.directory / "broken.py").write_text("import absent")
    (sqlite_project.directory / "ambiguous.py").write_text("from shop import app\napp.cron('0 0 9 * * 1')(print)")
    arguments = command_line.format(unused_port=find_free_port()).split()

    completed = sqlite_project.run_cli(*arguments, check=False)

    assert completed.returncode == 1
    assert completed.stderr.count(expected_message) == 1, completed.stderr
    assert "src/stoker" not in completed.stderr
    assert sqlite_shop.app.jobs.list() == []
