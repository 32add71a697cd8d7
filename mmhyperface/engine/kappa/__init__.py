"""The steps of ``fit-kappa``: views of the faces, what κ should say of them, and its head."""
