"""The code that runs inside a worker, and the supervisor that runs workers."""
