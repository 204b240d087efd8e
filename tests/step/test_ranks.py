import psutil
import pytest

from tests.step.support import TORCHRUN, check_scenarios, step
from tests.watch.support import posix

pytestmark = [posix, pytest.mark.slow]
RIGHT, WRONG = "pass pass", "fail fail"
ALONE = "on rank 0 is rank 0's share alone", "on rank 1 is rank 1's share alone"


def test_pytorchs_own_kinds_of_parallelism(tmp_path):
    scenarios = {
        **{f"ddp:{each}": RIGHT for each in ("", "compressed", "zero", "clipped", ":4")},
        "ddp:branching": (RIGHT, "note[blocked] the true gradient of body.4.bias"),
        "ddp:unsynced": (WRONG, *ALONE),
        "ddp:bypassed": (WRONG, *ALONE),
        **{f"fsdp:{each}": RIGHT for each in ("", "mixed", ":4")},
        "fsdp:divided": (WRONG, "gradient of 2.weight, 2.bias on ranks 0, 1 is 2 times"),
        "fsdp:own-norm": (WRONG, "on rank 1 is clipped by its own rank's norm"),
        **{f"dtensor:{each}": RIGHT for each in ("", "sequence", "sharded:4")},
        "dtensor:hooked": (WRONG, "on rank 1 is 2 times", "the module 2 on rank 1"),
        "schedule": (RIGHT, "every gradient is 0.5 times"),
    }
    check_scenarios(tmp_path, "ranks.py", scenarios)


def test_collectives_by_hand(tmp_path):
    scenarios = {
        "by_hand": RIGHT,
        "by_hand:summed": (RIGHT, "warning[scaled] every gradient is 2 times"),
        "contrastive": (WRONG, "c10d::allgather_, which has no backward pass"),
        "contrastive:constant": RIGHT,
        **{f"megatron:{each}": RIGHT for each in ("", "kernel", "sequence")},
        "megatron:unreduced": (WRONG, *ALONE, "the backward pass of Copy"),
        "megatron:sequence-unsummed": (WRONG, "gradient of norm.weight, norm.bias on rank 0"),
        "pipeline": RIGHT,
        "pipeline::4": RIGHT,
        "pipeline:wrong": (WRONG, "on rank 0 differs"),
        "flat_shards": RIGHT,
        "flat_shards:wrong": (WRONG, *ALONE),
    }
    for name, ranks in {
        "all_reduce": 2,
        "all_gather": 2,
        "reduce_scatter": 2,
        "all_to_all": 4,
        "broadcast": 2,
        "ring": 4,
    }.items():
        scenarios[f"collective:{name}:{ranks}"] = RIGHT
        scenarios[f"collective:{name}-wrong:{ranks}"] = WRONG, "gradient of first.", f"the backward pass of {name}"
    check_scenarios(tmp_path, "ranks.py", scenarios)


def test_weights_that_may_be_one_or_several(tmp_path):
    unknown = "inconclusive inconclusive"
    scenarios = {
        "experts": (unknown, "expert.0.weight", "starts uniform beside weights that differ by rank"),
        "experts:shared-norms": RIGHT,
        "experts:wrong": (WRONG, "error[sign-flipped] the gradient of expert.2.weight"),
        "experts:trunk-unsummed": (WRONG, "gradient of trunk.1.weight, trunk.1.bias on rank 0"),
        "tied_stages": RIGHT,
        "tied_stages:unsummed": (unknown, "starts equal in several stages of a pipeline"),
        "tied_stages:averaged": (WRONG, "0.5 times"),
    }
    check_scenarios(tmp_path, "ranks.py", scenarios)


@pytest.mark.parametrize(
    ("trouble", "words"), [("dies", "rank 1 died before step 2"), ("hangs", "ranks 0, 1 made no step in 15 s")]
)
def test_a_rank_that_dies_or_hangs_ends_the_run(tmp_path, trouble, words):
    done = step(tmp_path, "--timeout", 15, "troubled.py", trouble)
    assert (done.status, done.verdicts) == (2, {"step 1": "pass"})
    assert any(words in each for each in done.report["warnings"])
    ranks = [int(each.stem) for each in tmp_path.glob("*.pid")]
    assert len(ranks) == 2
    assert not any(psutil.pid_exists(n) and psutil.Process(n).status() != psutil.STATUS_ZOMBIE for n in ranks)


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "tensor"])
def test_a_llama_in_parallel_is_right_and_the_same_as_on_one_rank(tmp_path, kind):
    done = step(tmp_path, "--same-as", "llama.py --parallel none", *TORCHRUN, 2, "llama.py", "--parallel", kind)
    assert (done.status, done.verdicts) == (0, {"step 1": "pass", "step 2": "pass"}), done.out + done.err
    kinds = [each["kind"] for each in done.cases["step 1"]["checks"]]
    assert kinds.count("gradient") == kinds.count("same_as") == 20
