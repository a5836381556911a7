"""The trainer. It runs where neither Beam nor tf.Transform is installed."""
