"""The database, a module for each noun. A function that takes a `Database` is one transaction."""
