"""Decides whether a job made anything worse, and says why."""
