"""Pretrained encoders of texts and images, by way of KerasHub."""
