"""The models that travel between the client, the service and the workers."""
