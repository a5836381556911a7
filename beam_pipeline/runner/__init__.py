"""What any Beam job here needs: flags, a pipeline on the chosen runner, and tasks to share out."""
