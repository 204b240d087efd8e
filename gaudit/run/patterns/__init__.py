"""How the failures of a sweep are spread: a search for `rules` that are made of `predicates`."""
