"""Running a graph on a framework's own operators, through a table of its functions."""
