"""gaudit beside the Rust crate gradcheck, on the same kernels, faults and inputs."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

CRATE = Path(__file__).parent / "rust" / "gradcheck"
GRAPHS = {
    "tanh": "tanh(x)",
    "exp": "exp(x)",
    "sigmoid": "sigmoid(x)",
    "gelu": "gelu(x)",
    "relu": "relu(x)",
    "abs": "abs(x)",
    "softmax": "softmax(x, axis=1)",
    "log_softmax": "log_softmax(x, axis=1)",
    "cumsum": "cumsum(x, axis=1)",
    "standardize": "layer_norm(x, [x.shape[1]])",
    "gram": "x @ x.T",
    "row_max": "max(x, axis=1, keepdims=True)",
}
FAULTS = ("none", "scaled 10%", "scaled 1%", "scaled 0.1%", "sign", "last row", "upstream mean")
SHAPES = ((3, 4), (8, 16))


def build():
    command = ["cargo", "build", "--quiet", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=CRATE, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(path for line in messages if (path := json.loads(line).get("executable")))


def cases(program, shapes, *, with_graph):
    for (function, graph), fault, shape in product(GRAPHS.items(), FAULTS, shapes):
        values = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
        yield {
            "name": f"{function}, {fault}, {shape[0]} by {shape[1]}",
            "dtype": "float32",
            "inputs": {"x": {"value": values.tolist()}},
            "subject": {"command": [program]},
        } | ({"graph": graph} if with_graph else {})


def by_gaudit(spec):
    command = [sys.executable, "-m", "gaudit", "check", spec, "--allow-code", "--format", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    return {case["id"].partition("::")[2]: case["verdict"] for case in report["cases"]}


def verdicts(program, spec):
    """Return each checker's verdict on each case."""
    found = {}
    # A black box takes far more calls, and so gets the small shape only. gradcheck reads the last spec.
    for label, shapes, with_graph in (("gaudit, black box", SHAPES[:1], False), ("gaudit, with a graph", SHAPES, True)):
        spec.write_text(json.dumps({"cases": list(cases(program, shapes, with_graph=with_graph))}))
        found[label] = by_gaudit(spec)
    lines = subprocess.run([program, spec], stdout=subprocess.PIPE, check=True).stdout.splitlines()
    for label, key in (("gradcheck", "plain"), ("gradcheck, output weighted", "weighted")):
        found[label] = {answer["name"]: answer[key] for answer in map(json.loads, lines)}
    return found


def main():
    with tempfile.TemporaryDirectory() as folder:
        found = verdicts(build(), Path(folder, "planted.yaml"))
    print(f"| Fault | {' | '.join(found)} |\n|{'---|' * (1 + len(found))}")
    for fault in FAULTS:
        counts = (Counter(each[name] for name in each if name.split(", ")[1] == fault) for each in found.values())
        cells = (", ".join(f"{count} {verdict}" for verdict, count in each.most_common()) for each in counts)
        print(f"| {fault} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
