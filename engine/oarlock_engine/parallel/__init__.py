"""One worker's replica of a model, its shards' executors, and the update that it makes with the others."""
