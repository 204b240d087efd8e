"""The watched process: `python program.py FOLDER MOST_CALLS (SCRIPT | -m MODULE) [ARG...]`.

Until the program loads a framework, nothing is imported here that could hide a module of its own by the same name.
"""

import builtins
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType, TracebackType

# The recorder's module and function that each of a framework's modules brings in.
_RECORDERS = {
    "torch": [("torch_functions", "install"), ("torch_operators", "install")],
    "torch._dynamo.variables.misc": [("torch_functions", "install_in_compiler")],
    "jax": [("jax_rules", "install")],
}


class _Finder:
    """Finds what the other finders find, and has the recorders installed as soon as it has loaded."""

    def find_spec(self, name: str, *arguments: object) -> ModuleSpec | None:
        if name not in _RECORDERS:
            return None
        others = (finder.find_spec(name, *arguments) for finder in sys.meta_path if finder is not self)  # type: ignore[arg-type]
        spec = next(filter(None, others), None)
        if spec is None or (loader := spec.loader) is None:
            return spec
        load = loader.exec_module

        def load_and_watch(module: ModuleType) -> None:
            del loader.exec_module
            load(module)
            for recorder, install in _RECORDERS.pop(module.__name__, ()):
                with import_module("gaudit.watch.journal").installing(name):
                    getattr(import_module(f"gaudit.watch.{recorder}"), install)()

        loader.exec_module = load_and_watch  # type: ignore[method-assign]
        return spec


def _run(words: list[str], main: ModuleType) -> None:
    """Do what `python` does with these words."""
    is_module = words[0] == "-m"
    is_script = not is_module and not os.path.isdir(words[0]) and not words[0].endswith((".zip", ".pyz"))
    file = os.path.join(os.getcwd(), words[0])
    if not sys.flags.safe_path or not (is_module or is_script):
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(file)) if is_script else file)
    sys.orig_argv = [sys.orig_argv[0], *words]
    sys.argv = ["-m", *words[2:]] if is_module else words
    if is_script:
        loader = SourceFileLoader("__main__", file)
        vars(main).update(__file__=file, __cached__=None, __loader__=loader)
        exec(compile(loader.get_data(file), file, "exec", dont_inherit=True), vars(main))
    else:
        # The very function that `python -m` calls. The public one would take `__main__` away again at the end.
        import_module("runpy")._run_module_as_main(words[1] if is_module else "__main__", alter_argv=is_module)


def _programs_own(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return traceback


def _watch(folder: str, most_calls: str, *words: str) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    orders = import_module("gaudit.watch.orders")
    del sys.path[0]
    vars(orders).update(folder=folder, most_calls=int(most_calls))
    sys.meta_path.insert(0, _Finder())
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        _run(list(words), main)
    except (Exception, KeyboardInterrupt) as error:
        traceback = _programs_own(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1 if isinstance(error, Exception) else 130)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
