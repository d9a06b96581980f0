"""What a model job is, and the checks on one. The client, the front end and the workers all use this one copy.

`recipe` holds a job's parts and checks them together, `model` works out what its graph needs, `data` reads its rows,
`parameters` makes its first weights and `scoring` feeds its metrics. `arguments` builds one from a user's call, and
`spec` from plain values and files. `checkpoint` is where one has got to, with the `snapshots` of its objects.
`prediction` runs the trained model in the user's own process, with `blanks` for its labels.
"""
