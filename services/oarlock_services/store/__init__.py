"""The job store: its database, its files and its folder."""
