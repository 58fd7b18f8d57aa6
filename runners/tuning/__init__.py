"""Searches for the fastest work sizes."""
