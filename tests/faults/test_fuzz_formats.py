"""No damage to a transcript crashes a reader, or anything behind it."""

import contextlib
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.writers import ONE_FILE, SCENARIO, WRITERS, text_of
from tests.transcripts import jsonl, objects
from turnwatch.core.errors import UnreadableError
from turnwatch.core.formats.decoder import Decoder
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.scope.survey import Surveyor
from turnwatch.files.policies import load_policy

pytestmark = [pytest.mark.faults, pytest.mark.parametrize("case", ONE_FILE)]

POLICY = load_policy("paper")
ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        2**70,
        1e308,
        float("nan"),
        "",
        "\ud800",
        "\0",
        [],
        [None],
        [[]],
        {},
        {"a": {}},
    ]
)


def decode(pieces):
    decoder = Decoder()
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.finish()


def digest_whole(data):
    with contextlib.suppress(UnreadableError):
        pipeline, surveyor = Pipeline("a", "turnwatch", [POLICY]), Surveyor()
        for event in decode([data]):
            pipeline.feed(event)
            surveyor.feed(event)


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@given(data=st.data())
def test_any_value_may_be_of_another_type_or_missing(case, data):
    written = WRITERS[case][1](SCENARIO)
    value = objects(written) if isinstance(written, str) else written
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(value))
        holder, key = found[data.draw(st.integers(0, len(found) - 1))]
        if data.draw(st.booleans()) and holder is not value:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(data.draw(ODD_VALUES)))
    digest_whole((jsonl(value) if isinstance(written, str) else json.dumps(value)).encode())


@given(start=st.floats(0, 1), length=st.integers(0, 300), junk=st.binary(max_size=20))
def test_any_bytes_may_be_damaged(case, start, length, junk):
    data = text_of(case).encode()
    at = int(start * len(data))
    digest_whole(data[:at] + junk + data[at + length :])


@given(cuts=st.lists(st.floats(0, 1), max_size=12), encoding=st.sampled_from(["utf-8", "utf-16"]))
def test_the_events_do_not_depend_on_how_the_bytes_are_cut(case, cuts, encoding):
    data = text_of(case).encode(encoding)
    edges = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    assert decode(data[a:b] for a, b in itertools.pairwise(edges)) == decode([data])
