"""The `stoker` command line."""


def main() -> None:
    # Imported lazily, because every child process imports this module again when it starts.
    from stoker.cli.root import run_cli

    raise SystemExit(run_cli())
