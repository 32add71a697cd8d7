"""Heads: the classifier that trains μ, and the regressor of κ."""
