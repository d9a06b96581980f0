"""The passes that turn a graph and its input shapes into a flat list of steps over preallocated memory.

`tasks` lowers the graph, `precision` narrows it, `fusion` merges tasks, `pruning` finds the backward work that
matters, `schedule` picks kernels and layouts and orders the steps, and `memory` gives each value its place. `planner`
runs them in turn.
"""
