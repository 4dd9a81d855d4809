"""From files, folders, tables and Hub data sets to images, labels and embeddings."""
