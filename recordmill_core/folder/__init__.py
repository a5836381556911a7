"""What data and model folders hold, and how they are published and opened."""
