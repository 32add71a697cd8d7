"""Margins: what a ``MarginHead`` or a ``PartialFCHead`` makes of the cosine to the own centre.

A margin is a registered module. It is called with those cosines and with the embeddings' norms,
both ``(b,)``, and returns the cosines to use. It may have a ``penalty(norm)``, which is added to
the loss.
"""
