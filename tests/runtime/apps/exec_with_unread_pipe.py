"""Executes its arguments with standard output and standard error on a pipe that is never read."""

import os
import sys
from pathlib import Path

read_end, write_end = os.pipe()
os.set_inheritable(read_end, True)
os.dup2(write_end, 1)
os.dup2(write_end, 2)
os.environ.pop("PYTHONUNBUFFERED", None)
program = Path(sys.executable).parent / sys.argv[1]
os.execv(program, [program, *sys.argv[2:]])
