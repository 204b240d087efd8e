"""The options of a run, for the command, `gaudit.check`, the pytest plugin and the line that repeats a case.

The `table` defines each of them once, with a reader from `values`. These two load no NumPy, so that help is quick.
`reading` makes `Options` of what a caller gave, and `spelling` names the options as that caller would write them.
"""
