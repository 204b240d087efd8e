import shutil
from importlib.util import find_spec

import pytest

from tests.step.support import check_scenarios
from tests.watch.support import posix

pytestmark = posix
RIGHT, WRONG, UNKNOWN = "pass pass", "fail fail", "inconclusive inconclusive"


def test_loops_checkpoints_and_functions(tmp_path):
    scenarios = {
        "accumulation": RIGHT,
        "accumulation:cleared": (WRONG, "only the last micro-batch"),
        "accumulation:stale": ("pass fail", "also holds that of the step before"),
        "accumulation:same-batch": ("pass fail", "also holds that of the step before"),
        "checkpointing": RIGHT,
        "checkpointing:reentrant": RIGHT,
        "checkpointing:starved": (WRONG, "error[missing]", "this checkpoint: none of its inputs needs a gradient"),
        "checkpointing:redrawn": (WRONG, "module blocks.1, which runs under the checkpoint at alone.py:"),
        "hooks": RIGHT,
        "hooks:tensor": (WRONG, "gradient of 2.weight"),
        "hooks:row": (WRONG, "gradient of 2.weight differs", "the module 2:"),
        "hooks:double": (WRONG, "gradient of 2.bias is 2 times the true one"),
        "reversible": RIGHT,
        "reversible:wrong": (WRONG, "the backward pass of Reversible"),
        "function": RIGHT,
        "function:scaled": (WRONG, "0.9 times", "the backward pass of Swish"),
        "function:negated": (WRONG, "error[sign-flipped]"),
        "function:nan": ("fail inconclusive", "error[non-finite]", "its loss is not finite"),
        "function:surrogate": (WRONG, "error[spurious]", "the backward pass of Round"),
        "function:reversed": (WRONG, "the backward pass of Reverse"),
        "function:straight-through": RIGHT,
        "function:quantized": RIGHT,
        "function:unknown": (UNKNOWN, "aten::rrelu_with_noise", "alone.py:"),
        "function:unseen": (UNKNOWN, "something that it did not see has changed"),
        "zeros": RIGHT,
        "zeros:unused": (RIGHT, "warning[blocked] the true gradient of spare.weight is zero in every step"),
        "zeros:hidden": ("pass inconclusive", "down.weight is zero in every step", "--steps"),
        "optimizers:forgotten": (RIGHT, "warning[untrained] the loss reaches 0.weight"),
    }
    assert check_scenarios(tmp_path, "alone.py", scenarios).status == 1


def test_cleared_gradients_borrowed_ones_and_places(tmp_path):
    dry, borrowed = "right only if this backward is a dry run, at alone.py:", "from torch.autograd.grad, at alone.py:"
    scenarios = {
        "clearing:dry": (RIGHT, "is taken for a dry run"),
        "clearing:dry-wrong": (WRONG, "error[sign-flipped] the gradient of body.0.bias is"),
        "clearing:warm-up": ("inconclusive pass", dry),
        "clearing:probe": (UNKNOWN, dry),
        "clearing:part": (UNKNOWN, dry),
        "clearing:by-hand": RIGHT,
        "clearing:late": ("pass fail", "only the last micro-batch"),
        "clearing:manual": (UNKNOWN, "only the last round is audited"),
        "clearing:renormed": (UNKNOWN, "only the last round is audited"),
        "borrowing:penalty": RIGHT,
        "borrowing:unused": RIGHT,
        **{f"borrowing:{each}": (UNKNOWN, borrowed) for each in ("constant", "added", "function", "hook")},
        "borrowing:constant-wrong": (WRONG, "error[sign-flipped]"),
        "places:tied": (WRONG, "it first shows in the module middle"),
        "places:inner": (WRONG, "It first goes wrong in the module middle:"),
        "places:loop": (WRONG, "goes wrong on its way to the optimizer"),
        "adversarial:critic-first": ("pass inconclusive", "the optimizer of generator.0.weight", "has not stepped"),
        "scaler:twice": (RIGHT, "warning[scaled]"),
    }
    assert "RuntimeWarning" not in check_scenarios(tmp_path, "alone.py", scenarios).err


@pytest.mark.slow
def test_dtypes_scalers_and_optimizers(tmp_path):
    scenarios = {
        **{f"transformer:{each}": RIGHT for each in ("", "bfloat16", "float64", "autocast")},
        "transformer:autocast-wrong": (WRONG, "error[scaled] the gradient of encoder.layers.0.linear1.weight is 0."),
        **{f"scaler:{each}": RIGHT for each in ("", "fused", "overflow", "clipped")},
        "scaler:clipped-too-soon": (RIGHT, "warning[scaled]"),
        "clipping:value": RIGHT,
        "clipping:some": RIGHT,
        "clipping:by-hand": (RIGHT, "note[scaled]", "clipping to a norm of 0.05"),
        "clipping:unscaled": (RIGHT, "note[scaled]", "undoes the scaling of the loss"),
        "clipping:thirded": (RIGHT, "warning[scaled] every gradient is 0.333 times"),
        "layers": (RIGHT, "note[blocked] the true gradient of convolutions.0.bias"),
        "adversarial": "pass pass pass pass",
        "adversarial:polluted": ("pass pass fail pass", "gradient of critic."),
        "adversarial:selective": "pass pass",
        **{f"optimizers:{each}": RIGHT for each in ("master", "flat", "two", "manual", "closure", "sharpness")},
        "optimizers:none": "pass",
        "optimizers:flat-wrong": (WRONG, "gradient of 2.weight is 2 times"),
        "chunked_loss": RIGHT,
        "chunked_loss:wrong": (WRONG, "gradient of body.2.weight"),
    }
    check_scenarios(tmp_path, "alone.py", scenarios)


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "verdict", "status"), [("opaque", "pass", 0), ("opaque-wrong", "fail", 1)])
def test_a_kernel_out_of_sight_is_audited_apart(tmp_path, variant, verdict, status):
    scenarios = {f"function:{variant}": RIGHT, "function:operator": RIGHT}
    if verdict == "pass":
        scenarios["function:opaque-checkpointed"] = RIGHT
    done = check_scenarios(tmp_path, "alone.py", scenarios)
    apart = {case["name"]: case["verdict"] for case in done.report["cases"] if "job" not in case["params"]}
    assert (apart, done.status) == ({"Sine": verdict, "alone::cube": "pass"}, status)


@pytest.mark.slow
def test_a_known_surrogate_is_taken_as_it_is_and_all_else_is_still_checked(tmp_path):
    (tmp_path / "known.yaml").write_text('"Round": {xfail: a surrogate gradient}')
    scenarios = {"function:surrogate": RIGHT, "function:opaque-misfed": (WRONG, "the gradient that reaches Sine")}
    done = check_scenarios(tmp_path, "alone.py", scenarios, "--known", "known.yaml")
    assert done.verdicts["Round"] == "xfail"


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("liger_kernel"), reason="needs triton and liger-kernel, which .ci/run installs")
def test_triton_kernels(tmp_path):
    scenarios = {"triton": RIGHT, "triton:hooked": (WRONG, "reaches LigerRMSNormFunction")}
    done = check_scenarios(tmp_path, "native.py", scenarios)
    assert [verdict for name, verdict in done.verdicts.items() if name.startswith("Liger")] == ["pass"] * 3


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("c++")), reason="needs ninja and a C++ compiler")
def test_functions_in_cpp(tmp_path):
    scenarios = {
        "cpp": RIGHT,
        "cpp:wrong": (WRONG, "0.9 times", "the backward pass of Square"),
        "cpp:wrapped": RIGHT,
        "cpp:pointer": (UNKNOWN, "a kernel in C++"),
    }
    assert check_scenarios(tmp_path, "native.py", scenarios).verdicts["Square"] == "pass"
