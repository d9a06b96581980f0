"""The protocol: `v1/training.proto`, which is public, and its generated stubs, which are not."""
