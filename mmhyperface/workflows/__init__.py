"""Jobs of several stages. ``mmhyperface.apis`` offers them."""
