import re

import pytest

from tests.step.support import TORCHRUN, said, step

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("ours", "theirs", "status", "words"),
    [
        ("--accumulate 4 --bfloat16 --relu", "--bfloat16 --relu", 0, ""),
        ("--accumulate 4 --bfloat16 --relu --mean means", "--bfloat16 --relu", 1, "The losses already differ"),
        ("--accumulate 4 --mean none", "", 1, "is 4 times that of the other program"),
        ("--route narrowly --bfloat16", "--route narrowly", 3, "tipped a topk"),
        ("--route clearly --bfloat16 --accumulate 4 --mean none", "--route clearly", 1, "is 4 times"),
        ("--seed 1", "", 3, "do not start from the same weights"),
        ("--dropout 0.2", "--dropout 0.3", 3, "different random numbers"),
        ("--compile aot_eager --bfloat16", "", 0, "held only to the other program"),
        ("--compile wrongly --bfloat16", "", 1, "The losses agree.*first part in the module up"),
    ],
)
def test_two_programs(tmp_path, ours, theirs, status, words):
    done = step(tmp_path, "--steps", 1, "--same-as", f"twins.py {theirs}", "twins.py", *ours.split())
    assert done.status == status, done.out + done.err
    assert re.search(words, said(done.report["cases"]))


def test_relus_that_rounding_tips_are_no_failure(tmp_path):
    done = step(tmp_path, "--steps", 1, "--same-as", "twins.py --relu", "twins.py", "--relu", "--bfloat16")
    assert done.status in (0, 3), done.out + done.err


def test_shards_are_found_by_their_values(tmp_path):
    done = step(tmp_path, "--same-as", "twins.py", *TORCHRUN, 2, "twins.py", "--shard")
    assert done.status == 0, done.out + done.err
    compared = {each["input"] for each in done.cases["step 1"]["checks"] if each["kind"] == "same_as"}
    assert compared == {"up.weight", "up.bias", "down.weight"}


def test_a_gradient_that_cancels_to_zero_is_the_same_in_both(tmp_path):
    done = step(tmp_path, "--steps", 1, "--same-as", "twins.py --shift", "twins.py", "--shift", "--accumulate", 2)
    assert done.status == 0, done.out + done.err
    (check,) = (
        each for each in done.cases["step 1"]["checks"] if (each["kind"], each["input"]) == ("same_as", "shift")
    )
    assert "zero" in check["excused"]


def test_compiled_code_alone_is_not_called_checked(tmp_path):
    done = step(tmp_path, "twins.py", "--compile", "wrongly")
    assert (done.status, done.verdicts) == (3, {"torch.compile": "inconclusive", "step 1": "pass", "step 2": "pass"})


def test_a_second_program_that_fails_is_an_error(tmp_path):
    done = step(tmp_path, "--same-as", "twins.py --no-such-flag", "twins.py")
    assert done.status == 2
    assert "the program of --same-as is of no use: the program ended with exit status 2" in done.err
