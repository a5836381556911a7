"""The Beam jobs that prepare and score data, and the description of the folders that they write."""
