"""Starting or joining Ray, and reaching its nodes and their processes."""
