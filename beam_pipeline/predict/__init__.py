"""Scores rows with a model folder, through the same sources, kinds and SavedModel as everything else."""
