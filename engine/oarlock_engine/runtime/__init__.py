"""Running things: eager calls, executors and their programs, transfers, random streams and probes."""
