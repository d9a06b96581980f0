"""What a job is, and the checks on one.

`recipe` holds a model job's parts, which `arguments` makes from a user's call and `job_spec` from plain values and
files. `admission` is what the front end checks, without running any of the job's code.
"""
