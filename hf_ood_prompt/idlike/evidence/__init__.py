"""The terms of the default score, one a file, and how they are weighed and added up."""
