"""Executes one run of a job: as a task, on a thread, in a child process or as a command."""
