"""`linalg`'s products, solves and factorizations."""
