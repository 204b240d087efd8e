"""Whether the difference between a subject and the truth is rounding. This gathers the numbers for the judge."""
