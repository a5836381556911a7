"""The network, and what its outputs mean: losses, predictions and metrics."""
