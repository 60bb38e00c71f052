"""The parent process of `stoker run`, which starts, watches and replaces worker processes."""
