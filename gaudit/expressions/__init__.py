"""Python's expression syntax, parsed and interpreted on the engine. Nothing here is ever executed."""

from gaudit.expressions.interpreter import Evaluation, Interpreter, evaluate
from gaudit.expressions.names import name_among
from gaudit.expressions.parser import names_read, parse

__all__ = ["Evaluation", "Interpreter", "evaluate", "name_among", "names_read", "parse"]
