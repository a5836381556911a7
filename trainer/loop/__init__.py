"""Trains a network: the schedule, the steps, the strategies and the checkpoints."""
