"""Running the host inside an ASGI server, around a web application."""
