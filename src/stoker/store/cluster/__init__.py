"""State that the workers of one database share: leases, alerts, program fingerprints and the audit log."""
