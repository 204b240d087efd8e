"""Every sample of every registered function, against NumPy and finite differences."""

import numpy as np
import pytest

from gaudit.engine.replay import Replay
from gaudit.functions.registry import all_functions, find
from tests.functions.support import (
    SAMPLES,
    assert_close,
    assert_derivatives_match_differences,
    assert_same_as_numpy,
    is_numpy_code,
    normal,
    record,
    run_numpy,
)


@pytest.mark.parametrize("name", all_functions())
def test_every_entry_has_a_description_and_samples_that_call_it(name):
    function = find(name)
    assert function.description
    assert function.samples
    for sample in function.samples:
        assert name in [call.function for call in record(sample).calls.calls]


def test_synonyms_and_aliases_name_one_thing_each():
    synonyms = [synonym for function in all_functions().values() for synonym in function.synonyms]
    assert len({*synonyms, *all_functions()}) == len(synonyms) + len(all_functions())
    for function in all_functions().values():
        assert all(find(synonym) is function for synonym in function.synonyms)
        assert set(function.aliases.values()) <= set(function.signature.parameters), function.name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sample", [each for each in SAMPLES if is_numpy_code(each.values[0].graph)])
def test_the_same_text_gives_the_same_output_in_numpy(sample):
    recording = record(sample)
    assert_same_as_numpy(recording, run_numpy(sample.graph, recording.arrays))


@pytest.mark.parametrize("sample", SAMPLES)
def test_first_and_second_derivatives_match_finite_differences(sample):
    assert_derivatives_match_differences(record(sample))


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_batched_replay_equals_one_point_at_a_time(sample):
    recording = record(sample)
    results = [*recording.outputs, *recording.pull_back(recording.outputs, recording.upstreams).values()]
    for x in recording.wrt.values():
        replay = Replay(recording.graph, [x.index], [result.index for result in results], hold=())
        points = x.value + 0.1 * normal((3, *x.shape))
        with np.errstate(all="ignore"):
            together = replay({x.index: points})
            apart = [replay({x.index: point[None]}) for point in points]
        for result, batch, singles in zip(results, together, zip(*apart, strict=True), strict=True):
            assert_close(np.broadcast_to(batch, (3, *result.shape)), np.concatenate(singles), 1e-9)
