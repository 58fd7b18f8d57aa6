"""Element types and layouts, each defined once."""
