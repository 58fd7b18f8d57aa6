"""The HTTP service: routes, store and dispatch."""
