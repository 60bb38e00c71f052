"""The SQLite backend. Its tables are named `stoker_…`, so that the application can use the same file."""
