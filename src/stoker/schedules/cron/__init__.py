"""Cron expressions: parsing in three dialects, and the `Cron` trigger."""
