"""The connection to the server, on PyMySQL: its options, session, results and errors."""
