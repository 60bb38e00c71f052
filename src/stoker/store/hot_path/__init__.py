"""The default implementation of enqueueing, claiming and completing, on shared SQL.

A backend overrides it where a benchmark shows the need. PostgreSQL and SQLite do, and a test compares their results
with those of this code.
"""
