"""Building blocks for the SQL that all databases share."""
