"""Metrics and tracing. These modules are imported, and add overhead, only if an application uses them."""
