"""The code blocks in the README and the docs run as written, and their links resolve."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stoker.cli.toml_config import build_app
from support.programs import BIN_DIRECTORY

APPS_DIRECTORY = Path(__file__).parent / "apps"
REPOSITORY_DIRECTORY = Path(__file__).parents[2]
README_PATH = REPOSITORY_DIRECTORY / "README.md"
PAGE_PATHS = [README_PATH, *sorted(REPOSITORY_DIRECTORY.glob("docs/*.md"))]
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")

DJANGO_SETUP = "import django_setup; django_setup.set_up_django(INSTALLED_APPS, TASKS)"
SCRIPT_FOOTER = """
app.context.registry.validate()
if "main" in globals():
    __import__("asyncio").run(main())
"""


def read_code_blocks(page_path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page_path.read_text(), re.DOTALL | re.MULTILINE)


def list_anchors(markdown):
    headings = re.findall(r"^#+ (.*)", markdown, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page_path", [path for path in PAGE_PATHS if read_code_blocks(path, "python")], ids=lambda path: path.name
)
def test_python_blocks_run_as_one_script(page_path, tmp_path):
    blocks = read_code_blocks(page_path, "python")
    if page_path.name == "django.md":  # The page's first block is the settings.
        shutil.copy(APPS_DIRECTORY / "django_setup.py", tmp_path)
        blocks.insert(1, DJANGO_SETUP)
    (tmp_path / "page.py").write_text("\n".join([*blocks, SCRIPT_FOOTER]))

    completed = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)

    assert completed.returncode == 0, completed.stderr


def test_readme_quick_start_runs_two_jobs(tmp_path):
    (tmp_path / "shop.py").write_text(read_code_blocks(README_PATH, "python")[0])
    commands = read_code_blocks(README_PATH, "sh")[1]
    script = f'PATH="{BIN_DIRECTORY}:$PATH"\n{commands}'

    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True)

    assert output.count("succeeded") == 2


def test_toml_block_declares_its_schedules():
    (source,) = read_code_blocks(REPOSITORY_DIRECTORY / "docs/commands.md", "toml")

    app = build_app(source, REPOSITORY_DIRECTORY)

    assert list(app.context.registry.schedules) == ["backup", "export"]


def test_relative_links_resolve():
    for page_path in PAGE_PATHS:
        for link in RELATIVE_LINK_PATTERN.finditer(page_path.read_text()):
            target_path = page_path.parent / link["path"] if link["path"] else page_path
            assert target_path.is_file(), f"{page_path.name} links to the missing file {link['path']}"
            if link["anchor"]:
                anchors = list_anchors(target_path.read_text(errors="replace"))
                assert link["anchor"] in anchors, f"{page_path.name} links to a missing heading of {target_path.name}"
