"""Who is who: grouping faces, splitting a set by person, pairs and centres."""
