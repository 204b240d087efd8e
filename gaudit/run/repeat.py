"""The words that repeat one case of a run."""

import shlex

from gaudit.records.options import Options


def repeat_words(options: Options) -> tuple[str, ...]:
    """Return, as command-line words, the options that bear on a case's result."""
    valued = [
        ("--seed", options.seed),
        ("--dtype", options.dtype),
        ("--compute", options.compute),
        ("--rtol", options.rtol),
        ("--atol", options.atol),
        ("--subject", _subject(options)),
        ("--device", options.device),
        *(("--dim", f"{name}={size}") for name, size in options.dims.items()),
        *(("--input", f"{name}={file}") for name, file in options.inputs.items()),
        *(("--wrt", glob) for glob in options.wrt),
        ("--timeout", None if options.timeout == Options().timeout else f"{options.timeout:g}"),
        ("--max-memory", options.max_memory),
    ]
    flags = [("--edges", options.edges), ("--strict", options.strict), ("--allow-code", options.allow_code)]
    words = [word for name, value in valued if value is not None for word in (name, str(value))]
    return (*words, *(name for name, is_set in flags if is_set))


def _subject(options: Options) -> str | None:
    if options.subject is None:
        return None
    return f"command:{shlex.join(options.subject.command)}" if options.subject.command else options.subject.kind
