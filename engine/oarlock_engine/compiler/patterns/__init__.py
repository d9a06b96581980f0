"""The patterns that fusion looks for. Each is tried at every task, and merges what it finds there."""
