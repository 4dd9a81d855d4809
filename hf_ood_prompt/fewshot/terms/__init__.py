"""The terms of the default score, one kind of evidence a file."""
