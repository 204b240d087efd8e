from tests.cli.conftest import gaudit

__all__ = ["gaudit"]
