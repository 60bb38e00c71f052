"""The implementations of the commands. Their docstrings are the help text, in the NumPy style that cyclopts reads."""
