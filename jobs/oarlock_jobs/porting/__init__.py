"""`oarlock check`: reading an old project, without running it, for what would stop it."""
