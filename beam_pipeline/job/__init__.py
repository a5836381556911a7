"""The Beam pipelines, and the plain functions that their steps run."""
