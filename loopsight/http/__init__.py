"""The listeners, and the routes that are the service's own."""
