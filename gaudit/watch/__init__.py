"""`gaudit watch`: record the hand-written backward passes that a program uses, and audit them as it ends.

This folder is gaudit's side. The `session` has the `launcher` run the program, while a `collector` takes its `messages`
from the `channel`. The results become `cases`, and under `--save` specs (`saving`).

Each Python process of the program starts with `boot/sitecustomize.py`, which brings in the recorders of `inside` once
that process imports a framework.
"""
