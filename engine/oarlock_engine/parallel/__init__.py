"""One worker's replica of a model, its shards' executors, and the exchange of gradients with the others."""
