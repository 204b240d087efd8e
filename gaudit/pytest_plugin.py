"""`pytest --gaudit PATH`. Every pytest run loads this module, so it imports the rest only when asked to."""

import sys

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gaudit", "gradient audits")
    group.addoption("--gaudit", action="store_true", help="collect each case of each gaudit spec and model as a test")
    group.addoption(
        "--gaudit-allow-code",
        action="store_true",
        help="let specs run their own Python files and programs, as GAUDIT_ALLOW_CODE=1 does",
    )
    group.addoption("--gaudit-timeout", metavar="SECONDS", help="the time for one case (default: 300; 0 is no limit)")
    group.addoption("--gaudit-known", metavar="FILE", help="lay keys such as xfail over the cases that it names")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gaudit"):
        from gaudit.pytest_collection import Collection

        config.pluginmanager.register(Collection(config), "gaudit-collection")


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Under `gaudit watch`, a worker of pytest-xdist audits now, since it gets only ten seconds to exit."""
    if hasattr(session.config, "workerinput") and (ending := sys.modules.get("gaudit.watch.inside.ending")):
        ending.finish()
