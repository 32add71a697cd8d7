"""Fitting a κ head: views of the faces, what κ should say of them, and its scorer."""
