"""The application host: services, dependency injection, loops, channels and shutdown. Nothing here depends on jobs."""
