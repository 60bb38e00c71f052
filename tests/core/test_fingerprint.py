"""Distinguishing a second unnamed program from a new version of the first."""

from pathlib import Path

import pytest

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_second_unnamed_program_is_rejected_before_it_changes_anything(project):
    billing = project.install_app(APPS_DIRECTORY / "billing.py", module_name="billing")
    project.install_app(APPS_DIRECTORY / "crm.py", module_name="crm")
    project.run_cli("run", "billing:app", "--burst")
    handle = billing.cleanup.enqueue()

    completed = project.run_cli("run", "crm:app", "--burst", check=False)

    assert completed.returncode == 1
    assert "Stoker(name=...)" in completed.stderr
    assert billing.app.jobs.get(handle.id).state == "ready"
    assert billing.app.schedules.get("cleanup").expression == "@yearly"


@pytest.mark.parametrize(
    ("module_name", "source_file", "options"),
    [
        pytest.param("moved", "billing.py", {}, id="moved"),
        pytest.param("moved", "billing_edited.py", {}, id="moved-and-edited"),
        pytest.param("billing", "crm.py", {}, id="rewritten-in-same-module"),
        pytest.param("moved", "crm.py", {"name": "default"}, id="explicitly-named"),
    ],
)
def test_unnamed_program_keeps_its_jobs_when_it_changes(sqlite_project, module_name, source_file, options):
    billing = sqlite_project.install_app(APPS_DIRECTORY / "billing.py", module_name="billing")
    sqlite_project.run_cli("run", "billing:app", "--burst")
    handle = billing.cleanup.enqueue()
    sqlite_project.install_app(APPS_DIRECTORY / source_file, module_name=module_name, **options)

    sqlite_project.run_cli("run", f"{module_name}:app", "--burst", PYTHONDONTWRITEBYTECODE="1")

    assert billing.app.jobs.get(handle.id).state == "succeeded"
