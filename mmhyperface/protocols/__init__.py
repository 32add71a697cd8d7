"""Evaluation protocols: arrays in, figures out."""
