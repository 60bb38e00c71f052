"""Jobs that change or delete the working directory."""

import sys
from pathlib import Path

APPS_DIRECTORY = Path(__file__).parent / "apps"


def start_worker_in_directory(project, working_directory):
    script = f"import os, sys; os.chdir({str(working_directory)!r}); os.execv(sys.executable, sys.argv[1:])"
    arguments = ("-m", "stoker", "run", project.directory / "shop.py", "--concurrency", 1)
    project.start_process("python", "-c", script, sys.executable, *arguments)


def test_working_directory_is_restored_for_later_jobs(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "working_directory_changes.py")
    working_directory = sqlite_project.directory / "empty"
    working_directory.mkdir()
    handles = []
    for modifying_job in shop.modifying_jobs:
        for action in ("change and delete", "change", "delete"):
            modifying_job.enqueue(action)
            handles.append(shop.get_directory.enqueue())
            handles.append(shop.get_child_directory.enqueue())

    start_worker_in_directory(sqlite_project, working_directory)

    assert {handle.result(60) for handle in handles} == {str(working_directory)}
