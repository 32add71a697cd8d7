"""Many into one: an ensemble's members, a person's photos, and two spaces."""
