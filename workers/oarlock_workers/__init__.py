"""Everything that uses Ray: the actors that train a job, and what supervises them. Internal.

actors/    what runs in a worker's process
exchange/  the kvstore actor, and the ways by which gradients travel
group/     the server's side of an attempt: the worker group, its supervisor, and a handle for each worker
scripts/   running an MXNet program, for `oarlock run` and for a script job
figures/   what a script reports and logs, as its job's progress
cluster/   starting or joining Ray, and reaching its nodes
"""
