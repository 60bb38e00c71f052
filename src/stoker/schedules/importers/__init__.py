"""Importers that convert crontabs and Windows Task Scheduler exports to equivalent `stoker.toml` command tables."""
