"""A lab host's worker: the broker tells it which task is next, and the service what that is."""
