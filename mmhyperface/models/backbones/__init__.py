"""Backbones: normalised images in, the last feature map out."""
