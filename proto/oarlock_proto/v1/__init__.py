"""Version 1 of the protocol. `make proto` regenerates the stubs."""
