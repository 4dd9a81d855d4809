"""Every score over several seeds and numbers of shots, on the user's own photos."""
