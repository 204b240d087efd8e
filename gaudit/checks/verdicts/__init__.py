"""Each question about a case, from its measurements to a `Check`. Only a check that has failed is explained."""
