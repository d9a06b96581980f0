"""Checkpoints of a restartable script's loops over epochs, which the script need know nothing of.

`parts` says what each kind of object holds, `holdings` finds the objects and what has changed in them, `files` is the
format, and `loops` decides which checkpoint a loop may go on from.
"""
