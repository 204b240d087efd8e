"""The `gaudit` command. Its modules load NumPy only once a command runs, so that help and completion are quick."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from gaudit import __version__
from gaudit.cli.check import check
from gaudit.cli.flow import flow
from gaudit.cli.grad import grad
from gaudit.cli.helping import Group
from gaudit.cli.lookup import ops, schema
from gaudit.cli.report import report
from gaudit.cli.step import step
from gaudit.cli.watch import watch
from gaudit.records.errors import GauditError
from gaudit.terminal import streams

_WRONG_CALL = 2


@click.group(
    cls=Group,
    commands=[watch, step, check, report, grad, flow, ops, schema],
    context_settings={"help_option_names": ["-h", "--help"]},
    examples={
        "gaudit watch train.py": "Audit every hand-written backward pass that a program uses.",
        "gaudit step train.py": "Audit the gradients that its optimizer gets.",
        "gaudit check specs/": "Audit every spec and model in a directory.",
        "gaudit check model.onnx --dim batch=2": "Audit a model.",
        "gaudit grad conv.yaml -o conv.npz": "Write verified gradients for your own tests.",
        'eval "$(_GAUDIT_COMPLETE=bash_source gaudit)"': "Turn on completion in bash (or zsh_source, fish_source).",
    },
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def gaudit() -> None:
    """Audit gradients: of kernels, frameworks and ONNX models, in any dtype, with no tolerance to tune."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    streams.escape_what_cannot_be_encoded()
    try:
        with streams.signals_interrupt():
            status = gaudit.main(arguments, prog_name="gaudit", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = _WRONG_CALL
    except (click.Abort, KeyboardInterrupt):
        status = _refuse(GauditError("interrupted"))
    except GauditError as error:
        status = _refuse(error)
    except OSError as error:  # Such as a full disk under the help text.
        status = _refuse(GauditError(f"the system reports: {error}"))
    except Exception as error:
        from gaudit.run.task import explain

        words = sys.argv[1:] if arguments is None else arguments
        finding = explain(error, tracebacks=any(word.startswith(("-v", "--verbose")) for word in words))
        status = _refuse(GauditError(finding.message, hint=finding.hint))
    sys.exit(int(status or 0))


def _refuse(error: GauditError) -> int:
    from gaudit.report import render_error

    streams.tell(render_error(error, streams.has_colour(sys.stderr)))
    return _WRONG_CALL
