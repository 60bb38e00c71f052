"""A script that uses a PostgreSQL URL as if psycopg were not installed."""

import sys

import stoker

sys.modules["psycopg"] = None  # Makes `import psycopg` raise ImportError.
stoker.Stoker("postgresql://127.0.0.1/shop").jobs.counts()
