"""Locates installed executables."""

import os
import shutil
import sys
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent


def find_program(name):
    """Return the path of the executable, or None. Debian installs the database servers outside `PATH`."""
    postgres_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    search_path = os.pathsep.join([os.environ["PATH"], *map(str, postgres_directories), "/usr/sbin"])
    return shutil.which(name, path=search_path)
