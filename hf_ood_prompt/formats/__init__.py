"""Reading and writing what users save. Each old version is upgraded here, at load, and nowhere else."""
