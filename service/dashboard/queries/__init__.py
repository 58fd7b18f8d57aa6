"""What only the pages ask of the store."""
