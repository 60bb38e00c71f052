"""A worker's lease: the claim on its jobs that it must keep renewing, and that other workers revoke if it dies."""
