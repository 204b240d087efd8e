"""What each Python process of a watched program runs first, since this folder leads its PYTHONPATH.

Any Python may load this, so it keeps to old syntax. It imports nothing that could hide a module of the program's.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

_FOLDER = os.path.dirname(__file__)
_ORDERS = os.environ.get("GAUDIT_WATCH", "")
_IS_STEP = ', "step", ' in _ORDERS
# The module of gaudit and its function that each of these modules brings in.
_RECORDERS = {
    "torch": "watch.inside.on_torch:install",
    "torch._dynamo.variables.misc": "watch.inside.on_torch:install_in_compiler",
    "jax": "watch.inside.on_jax:install",
}
if _IS_STEP:
    _RECORDERS = {"torch": "step.inside:install", "torch._dynamo.eval_frame": "step.inside:install_in_compiler"}


def _load(name: str) -> "Any":
    """Import from the gaudit that started the program, which need not be installed in this environment."""
    if "gaudit" not in sys.modules:
        sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER))))
        try:
            __import__("gaudit")
        finally:
            del sys.path[0]
    __import__("gaudit." + name)
    return sys.modules["gaudit." + name]


def _journal() -> "Any":
    journal = _load("watch.inside.journal")
    journal.open_with(_ORDERS)
    return journal


class _Finder:
    """Finds what the other finders find, and has the recorders installed as soon as it has loaded."""

    def find_spec(self, name: str, *arguments: "Any") -> "Any":
        if name not in _RECORDERS and name != "subprocess":
            return None
        finders = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, *arguments) for finder in finders)), None)
        if spec is None or spec.loader is None or isinstance(spec.loader, type):
            return spec
        loader, load = spec.loader, spec.loader.exec_module

        def load_and_watch(module: "Any") -> None:
            del loader.exec_module
            load(module)
            if name == "subprocess":
                _follow_children(module)
            elif name in _RECORDERS:
                recorder, install = _RECORDERS.pop(name).split(":")
                with _journal().installing(name):
                    getattr(_load(recorder), install)()
                    _load("watch.inside.ending").install()

        loader.exec_module = load_and_watch
        return spec


def _leading(path: "Any") -> str:
    others = [each for each in os.fsdecode(path or "").split(os.pathsep) if each and each != _FOLDER]
    return os.pathsep.join([_FOLDER, *others])


def _follow_children(subprocess: "Any") -> None:
    """A child that is given an environment of its own is watched too."""
    if not hasattr(subprocess, "Popen"):  # It is the program's own module.
        return
    start = subprocess.Popen.__init__

    def start_watched(self: "Any", *arguments: "Any", **settings: "Any") -> None:
        if settings.get("env") is not None:
            given = {os.fsdecode(name): value for name, value in settings["env"].items()}
            settings["env"] = {"GAUDIT_WATCH": _ORDERS, **given, "PYTHONPATH": _leading(given.get("PYTHONPATH"))}
        start(self, *arguments, **settings)

    start_watched.__wrapped__ = start  # type: ignore[attr-defined]
    subprocess.Popen.__init__ = start_watched


def _keep_leading_the_path() -> None:
    """A program may set PYTHONPATH for its children."""
    put = os.putenv

    def putenv(name: "Any", value: "Any") -> None:
        put(name, _leading(value) if os.fsdecode(name) == "PYTHONPATH" else value)

    os.putenv = putenv


def _stop(*_: object) -> None:
    _journal()
    _load("watch.inside.ending").stop(None)


def _run_the_hidden_one() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != _FOLDER]
    if _ORDERS:
        sys.meta_path.insert(0, _Finder())
        _keep_leading_the_path()
        if "subprocess" in sys.modules:
            _follow_children(sys.modules["subprocess"])
        may_stop = _IS_STEP or not _ORDERS.endswith(" 0]")  # That is, under --calls.
        if hasattr(_signal, "SIGURG") and may_stop:  # Other programs ignore it.
            _signal.signal(_signal.SIGURG, _stop)
    _run_the_hidden_one()
