import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close


@pytest.mark.parametrize(("limit", "size", "share"), [(1, 1, 0.2), (5, 1, 1), (50, 1, 1), (1, 0, 0), (1, 1e30, 0.2)])
def test_clipping_scales_all_learned_gradients_together(limit, size, share, on):
    params = {name: on([0], np.float32) for name in "abc"}
    grads = {name: on([size * g], np.float32) for name, g in {"a": 3, "b": -4, "c": 100}.items()}
    mc.SGD(1, frozen="c", clip_norm=limit).step(params, grads)
    close([mc.to_host(w)[0] for w in params.values()], [-3 * share, 4 * share, 0])
    assert mc.to_host(grads["a"])[0] == np.float32(3 * size)


def test_adam_clips_before_it_decays():
    w = np.array([1.0])
    optimizer = mc.Adam(weight_decay=2, clip_norm=0.5)
    optimizer.step({"w": w}, {"w": np.array([8.0])})
    close(optimizer.state["m.w"], [0.1 * (0.5 + 2)])


@pytest.mark.parametrize("make", [
    lambda: mc.Adam(clip_norm=0), lambda: mc.SGD(clip_norm=-1), lambda: mc.Adam(decoupled="yes"),
    lambda: mc.SGD(-1), lambda: mc.Adam(betas=(0.9, 1)), lambda: mc.SGD(multipliers={"*": -1}),
])
def test_a_senseless_setting_is_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()


@pytest.mark.parametrize("frozen_steps", [1, 50])
def test_adams_first_step_after_unfreezing_is_a_first_step(frozen_steps):
    params, optimizer = {"a": np.zeros(1), "b": np.zeros(1)}, mc.Adam(0.01, frozen="b")
    for optimizer.frozen in ["b"] * frozen_steps + [()]:
        optimizer.step(params, {"a": np.ones(1), "b": np.ones(1)})
    close([params["a"][0], params["b"][0]], [-0.01 * (frozen_steps + 1), -0.01])


def test_multipliers_alone_multiply_and_are_among_the_settings():
    params, optimizer = {"a": np.zeros(1), "b": np.zeros(1)}, mc.SGD(1, multipliers={"a": 2, "*": 3})
    optimizer.step(params, {"a": np.ones(1), "b": np.ones(1)})
    close([*params.values()], [[-6], [-3]])
    assert set(optimizer.settings()) == {"rate", "momentum", "weight_decay", "multipliers", "frozen", "clip_norm"}


def test_a_missing_gradient_changes_nothing():
    params = {"a": np.zeros(1), "b": np.zeros(1)}
    with pytest.raises(ValueError, match=r"for 'b', got None\. Return one"):
        mc.SGD().step(params, {"a": np.ones(1)})
    assert not params["a"].any()
