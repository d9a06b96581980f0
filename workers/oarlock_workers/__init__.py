"""Everything that uses Ray: the actors that train a job, and what supervises them. Internal.

in the server    `admission` checks a job. A `crew` runs one attempt at it on the `cluster`, with a `member` for each
                 worker and a `courier` for the files.
in a worker      `worker` is the actor, `training` its loop, and `shelf` where its checkpoints wait for the crew.
between them     `kvstore` is the actor at which workers meet, and the `_exchange` modules are their side of it.
for a script     `launcher` or `script_process` starts it, and `running` is its process. Its `team` commands a
                 `follower` on each other worker.
"""
