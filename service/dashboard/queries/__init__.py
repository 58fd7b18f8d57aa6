"""What only the pages ask of the store. No query grows with the number of results."""
