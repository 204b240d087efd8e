import shutil
from pathlib import Path

from tests.watch.support import gaudit

PROGRAMS = Path(__file__).with_name("programs")
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node")


def step(folder, *words, **variables):
    """Run `gaudit step` in a folder that holds the programs."""
    shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return gaudit(folder, "step", *words, **variables)


def said(cases):
    """Return all that these cases say, with the files and source lines that they point at."""
    findings = [each for case in cases for each in case["findings"]]
    sentences = [f"{each['severity']}[{each['code']}] {each['message']}" for each in findings]
    return "\n".join([*sentences, *(case.get("reason") or "" for case in cases)]).strip()


def check_scenarios(folder, program, expected, *options):
    """Run several scenarios in one launch. Each maps to its steps' verdicts, and to what the report must say of it.

    One that is given no words must pass in silence.
    """
    done = step(folder, "--steps", 9, *options, program, *expected)
    assert done.report["complete"], done.out + done.err
    surprises = {}
    for job, (name, wanted) in enumerate(expected.items(), 1):
        verdicts, *words = (wanted,) if isinstance(wanted, str) else wanted
        cases = sorted(
            (each for each in done.report["cases"] if each["params"].get("job") == job), key=lambda c: c["id"]
        )
        got, text = " ".join(each["verdict"] for each in cases), said(cases)
        if got != verdicts or not all(each in text for each in words) or (text and not words):
            surprises[name] = got, text
    assert surprises == {}
    return done
