"""Whole specs that are mostly valid and mostly odd: the functions' own samples, with strange inputs and keys."""

import ast
import math

import numpy as np

from gaudit.functions.registry import all_functions

SAMPLES = [sample for function in all_functions().values() for sample in function.samples]
NUMBERS = [0, 0, -0.0, 1, 1, -1, 2, 0.5, -3.25, 1e-310, 1e-8, 7e4, 1e300, math.nan, math.inf, -math.inf]
ARGUMENTS = ["0", "1", "-1", "2", "-7", "0.5", "0.0", "10**6", "2**70", "nan", "inf", "None", "True", "()", "[]"]
ARGUMENTS += ["(0, 0)", "(1, 1)", "[2, -1]", "[[1.5]]", "'mean'", "''", "...", "int8", "float16"]
ENDINGS = ["{0}.sum()", "{0}, {1}", "{0}, {1} > 0", "{0} > 0", "{0} * 0", "stop_gradient({0})", "{0}[:0]", "{1}"]
ENDINGS += ["relu({0})", "sqrt({0})", "floor({0})", "max({0})", "1 / {0}", "{0}, {0}", "cast({0}, int32)", "3"]
PRECISIONS = ["float64", "float32", "float16", "bfloat16"]


def random_spec(random):
    sample = random.choice(SAMPLES)
    inputs = {name: _tensor(random, given) for name, given in sample.inputs.items()}
    name = random.choice([*inputs] or ["1"])
    graph = _with_odd_argument(random, sample.graph, name) if random.random() < 0.3 else sample.graph
    if random.random() < 0.3:
        graph = _with_ending(graph, random.choice(ENDINGS).format("result", name))
    keys = _further_keys(random, graph, inputs, name)
    return {"inputs": inputs, "graph": graph} | {key: keys[key] for key in random.sample([*keys], random.randint(0, 4))}


def _tensor(random, given):
    tensor = dict(given) if isinstance(given, dict) else {"shape": list(given)}
    shape = list(tensor.get("shape", np.shape(tensor.get("value"))))
    match random.randrange(14):
        case 0:
            return {"shape": [random.choice([0, 1, size]) for size in shape]}
        case 1:
            return random.choice([*NUMBERS, None, [], [[]]])
        case 2 | 3 if -1 not in shape:
            return {"value": [random.choice(NUMBERS) for _ in range(math.prod(shape))], "shape": shape}
        case 4:
            return {"value": random.choice(NUMBERS), "shape": shape}
        case 5:
            return {"shape": shape, "dtype": random.choice([*PRECISIONS, "int64", "uint8", "bool"])}
        case 6:
            return tensor | {"layout": random.choice(["transposed", "channels-last", "strided"])}
        case 7:
            return tensor | random.choice([{"grad": False}, {"structure": "lower"}, {"structure": "symmetric"}])
    return tensor


def _with_odd_argument(random, graph, name):
    """Replace one constant or input, or add a keyword that the function takes."""
    tree = ast.parse(graph)
    odd = ast.parse(random.choice([*ARGUMENTS, name]), mode="eval").body
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    if not calls:
        return graph
    call = random.choice(calls)
    function = all_functions().get(getattr(call.func, "id", None))
    if function and (random.random() < 0.6 or not call.args):
        keyword = random.choice([*function.signature.parameters])
        call.keywords = [*(each for each in call.keywords if each.arg != keyword), ast.keyword(keyword, odd)]
    elif call.args:
        call.args[random.randrange(len(call.args))] = odd
    return ast.unparse(tree)


def _with_ending(graph, ending):
    *earlier, last = graph.strip().splitlines()
    return "\n".join([*earlier, f"result = {last}", ending])


def _further_keys(random, graph, inputs, name):
    def stated():
        return random.choice([*NUMBERS, [1, 2], [], name, f"{name} > 0", {"fill": "ramp"}, "1 / 0", "1.2345"])

    def rule():
        return random.choice(["upstream", name, f"sum(upstream) * {name}", f"{name} / 0", "0", "output", f"{name} > 0"])

    return {
        "dtype": random.choice(PRECISIONS),
        "edges": True,
        "order": 2,
        "outputs": random.choice([[0], [-1], [1], ["result"], [0, 0]]),
        "loss": random.choice(["sum(output)", "output", f"sum({name})", "mean(output[0])", "1", "output > 0"]),
        "wrt": [name],
        "upstream": random.choice([stated(), stated(), {0: stated()}]),
        "expect": random.choice(
            [{"output": stated()}, {"grad": {name: random.choice([stated(), rule(), "none"])}}, {"error": "shape"}]
        ),
        "same_as": random.choice([graph, graph, name, f"{name}, {name}", f"{name} > 0", "0"]),
        "subject": {"formula": {each: rule() for each in inputs if random.random() < 0.9}},
        "tolerance": {"rtol": random.choice([0, 1e-3, 1e300]), "atol": random.choice([0, 1e-300, 1])},
        "step": random.choice([1e-320, 1e-6, 1, 1e300]),
        "require": "no-mismatch",
        "xfail": "a reason",
        "allow": [random.choice(["mismatch", "non-finite", "missing", "wrong-shape"])],
        "seed": random.choice([1, 2**63]),
    }
