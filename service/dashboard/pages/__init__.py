"""A module for each page: what it asks the store, and which template shows it."""
