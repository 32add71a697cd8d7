"""Registered datasets, samplers and transforms, and the ``sources`` that they read."""
