"""The operations behind `app.jobs`, `app.schedules`, the dashboard, the HTTP API and the command line."""
