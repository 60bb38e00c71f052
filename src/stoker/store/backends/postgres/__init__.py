"""The PostgreSQL backend. Its tables and functions are in the schema `stoker`."""
