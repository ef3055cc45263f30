import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab.layouts import channels_last, from_blocked, to_blocked
from tests.support import assert_within_tolerance, random_gaussian, small_cnn


@given(st.integers(1, 35), st.sampled_from([1, 3, 4, 8, 16]), st.sampled_from([(), (2, 3)]), st.integers(0, 2))
def test_the_blocked_layout_round_trips(channels, block, size, batch):
    x = random_gaussian(np.random.default_rng(0), (batch, channels, *size))
    blocked = to_blocked(x, block)
    for channel in range(channels):
        assert_array_equal(blocked.mean[:, channel // block, ..., channel % block], x.mean[:, channel])
    back = from_blocked(blocked, channels)
    assert_array_equal(back.mean, x.mean)
    assert_array_equal(back.var, x.var)


@pytest.mark.parametrize("channels", [8, 17])
def test_a_wrong_channel_count_is_refused(channels):
    with pytest.raises(pfp.PfpError, match=f"{channels} channels"):
        from_blocked(to_blocked(np.ones((1, 9, 2, 2))), channels)


def test_nhwc_input_gives_what_nchw_input_gives():
    net = small_cnn()
    x = random_gaussian(np.random.default_rng(0), (5, *net.input_shape)).mean
    exact, nhwc = pfp.propagate(net, x), x.transpose(0, 2, 3, 1)
    assert_allclose(pfp.propagate(channels_last(net), nhwc).cov, exact.cov)
    assert_within_tolerance(pfp.compile(net, layout="NHWC", strategy="pass")(nhwc), exact)
