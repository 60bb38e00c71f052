"""The dashboard and the HTTP API. Both call `stoker.admin`, and both are behind `SecurityMiddleware`."""
