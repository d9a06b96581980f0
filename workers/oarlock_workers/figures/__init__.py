"""A script's figures: read from its file of them and from its log, numbered, and thinned to what can be stored."""
