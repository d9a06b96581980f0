"""What runs in a worker's process, and what that leaves on its node."""
