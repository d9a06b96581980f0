"""Making, viewing, cutting, joining and indexing arrays."""
