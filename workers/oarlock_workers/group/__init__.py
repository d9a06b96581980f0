"""The server's side of an attempt: placing its workers, supervising them, and moving their files."""
