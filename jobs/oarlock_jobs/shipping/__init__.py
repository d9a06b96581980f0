"""Pickling a user's code for workers that cannot import it. `pickling.dump` is the way in."""
