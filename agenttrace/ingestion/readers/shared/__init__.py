"""Logic that several readers have in common."""
