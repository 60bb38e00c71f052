"""All database access. The store is synchronous; async callers reach it through a thread."""
