"""What data and model folders hold, and how they are published and opened. Nothing here imports Beam."""
