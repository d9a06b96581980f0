"""The gRPC front end: access, the calls, and taking a job in."""
