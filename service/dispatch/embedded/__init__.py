"""Dispatch without a broker: the service runs tasks on its own host's devices."""
