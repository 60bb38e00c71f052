"""`stoker cron`, which describes an expression and lists its next ticks without a database."""


def test_cron_describes_expression_with_ticks_in_local_time_and_utc(sqlite_project):
    output = sqlite_project.run_cli("cron", "0 0 2 * * ?", "--tz", "Asia/Tokyo", "--after", "2027-01-05T00:00Z").stdout

    assert output.startswith("At 02:00, every day (Asia/Tokyo)")
    assert "Wed 2027-01-06 02:00:00 JST  Tue 2027-01-05 17:00:00 UTC" in output
    assert not (sqlite_project.directory / "jobs.db").exists()


def test_cron_reports_expression_that_never_fires(sqlite_project):
    output = sqlite_project.run_cli("cron", "0 0 31 2 *").stdout

    assert "never fires" in output
    assert not (sqlite_project.directory / "jobs.db").exists()
