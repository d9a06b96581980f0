"""The gRPC front end, the scheduler and the job store. Internal: `oarlock serve` and `oarlock.local()` start it."""
