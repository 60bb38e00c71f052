"""`stoker completion`."""

import subprocess

# Calls the function that is registered for `stoker`, as Bash does on Tab after "stoker doc".
COMPLETION_REQUEST = """
COMP_WORDS=(stoker doc)
COMP_CWORD=1
$(complete -p stoker | sed "s/.*-F //; s/ .*//")
echo $COMPREPLY
"""


def test_bash_script_completes_command_name(sqlite_project):
    completion_script = sqlite_project.run_cli("completion", "bash").stdout

    output = subprocess.check_output(["bash"], input=completion_script + COMPLETION_REQUEST, text=True)

    assert output.strip() == "doctor"
