"""How well a model does, worked out from its predictions. `train` and `evaluate` both use it."""
