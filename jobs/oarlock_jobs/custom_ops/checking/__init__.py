"""`oarlock.check_op`: trying a custom operator on the host, for mistakes that a GPU job would find late or never."""
