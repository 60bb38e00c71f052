"""`stoker demo`."""


def test_demo_passes_all_four_checks(sqlite_project):
    output = sqlite_project.run_cli("demo").stdout

    assert output.count("\nok ") == 4
