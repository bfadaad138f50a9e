from itertools import groupby

import pytest
from msgspec.structs import replace

from climber.evaluation.gate.plan import base_goes_first, running_order
from tests.evaluation.gate.test_pooling import NIGHT


@pytest.mark.parametrize("block", [1, 2, 7, 25, 1000])
@pytest.mark.parametrize("cases", [0, 1, 25])
def test_blocks_run_each_pair_once_in_the_order_that_was_drawn_for_it(cases, block):
    for night in (replace(NIGHT, seed=seed) for seed in range(10)):
        order = running_order(night, cases, 0, block)
        assert sorted(order) == [(n, side) for n in range(cases) for side in (False, True)]
        gaps = [order.index((n, False)) - order.index((n, True)) for n in range(cases)]
        assert [gap > 0 for gap in gaps] == base_goes_first(night, cases, 0)
        assert all(abs(gap) <= block for gap in gaps)
        assert len(list(groupby(side for _, side in order))) <= 3 * -(-cases // block)


def test_either_side_may_be_in_the_middle_of_a_block():
    middles = [running_order(replace(NIGHT, seed=seed), 20, 0, 20)[20][1] for seed in range(200)]
    assert 75 < sum(middles) < 125
