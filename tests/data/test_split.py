import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaderm import Dataset, MetadermError
from metaderm.data.split import rarest_third

LABELS = [*"aaaaabbbbccc", "d, e", "d, e", "f"]


def split(**options):
    dataset = Dataset.from_arrays(np.zeros((len(LABELS), 4, 4), np.uint8), LABELS, **options)
    return list(dataset.head), list(dataset.tail)


def test_the_rule_and_named_classes():
    assert split() == split(head="rest") == (["a", "b", "c"], ["d, e", "f"])
    assert split(tail="A, b") == (["c", "d, e", "f"], ["a", "b"])
    assert split(head=["a", "b"]) == (["a", "b"], ["c", "d, e", "f"])
    assert split(head="a,b", tail='c,"d, e"') == (["a", "b"], ["c", "d, e"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"head": "a,b", "tail": "b,c"}, "both the head and the tail: b"),
        ({"tail": "a,z"}, "Unknown class 'z'"),
        ({"head": "rest", "tail": "rest"}, "Only one"),
        ({"tial": "a"}, "Did you mean 'tail'"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(MetadermError, match=cause):
        split(**options)


@settings(derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from("abcdefghijkl"), st.integers(1, 9), min_size=2), st.randoms())
def test_the_tail_is_rarest_whatever_the_order_and_keeps_families(counts, random):
    tail = rarest_third(counts, {})
    assert len(tail) == max(2, math.ceil(len(counts) / 3))
    assert all(counts[rare] <= counts[other] for rare in tail for other in counts.keys() - tail)
    assert rarest_third(dict(random.sample(list(counts.items()), len(counts))), {}) == tail
    families = {label: random.choice("XYZ") for label in counts if random.random() < 0.5}
    tail = rarest_third(counts, families)
    assert not {families[x] for x in families.keys() & tail} & {families[x] for x in families.keys() - tail}
