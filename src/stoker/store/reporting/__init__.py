"""Queries behind the dashboard, the HTTP API and the command line: job records, searches, counts and activity."""
