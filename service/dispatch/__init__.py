"""From a submitted job to the workers that run it."""
