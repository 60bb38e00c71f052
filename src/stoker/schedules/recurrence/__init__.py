"""RFC 5545 recurrence rules: parsing, expansion, and the `Recurrence` trigger."""
