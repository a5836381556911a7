"""What the Beam jobs and the trainer both need: errors, paths, the console, the folder formats and the record codec."""
