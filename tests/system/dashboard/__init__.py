"""A package, so that its tests can share a browser and end it before any other test runs."""
