"""The API for declaring and enqueueing jobs: decorators, groups, jobs and handles."""
