"""`stoker run --reload` when an edit makes the app fail to import."""

from pathlib import Path

from support.processes import has_exited
from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_reload_restarts_worker_after_syntax_error_is_fixed(sqlite_project):
    sqlite_project.install_app(APPS_DIRECTORY / "periodic_version_event.py")
    module_path = sqlite_project.directory / "shop.py"
    source = module_path.read_text()
    process = sqlite_project.start_worker("--reload")
    original_event = sqlite_project.wait_for_events("original_version")[0]

    module_path.write_text("def broken(")
    wait_until(lambda: "waiting for a file to change" in process.log)

    assert has_exited(original_event.pid)

    module_path.write_text(source.replace('"original_version"', '"edited_version"'))
    edited_event = sqlite_project.wait_for_events("edited_version")[0]

    assert process.stop() == 0
    assert has_exited(edited_event.pid)
