import numpy as np
import pytest

from baselines.learners.boosting import Trees, fit_trees


def inputs_and_targets(kind, count):
    random = np.random.default_rng(count)
    inputs = random.normal(size=(count, 12)).astype(np.float32)
    inputs[:, 1], inputs[:, 2] = random.integers(-2, 3, count), 7
    target = inputs[:, 0] * inputs[:, 1] + (inputs[:, 3] > 0.5) + random.normal(size=count)
    if kind == "constant inputs":
        inputs[:] = 1
    return inputs, [np.full(count, 0.25)] if kind == "constant target" else [target, -(target**2)]


@pytest.mark.parametrize("count", [30, 70, 600])
@pytest.mark.parametrize("kind", ["telling", "constant inputs", "constant target"])
def test_the_kernel_predicts_as_lightgbm_does(kind, count, monkeypatch):
    import lightgbm

    train, models = lightgbm.train, []

    def watched(*arguments, **settings):
        booster = train(*arguments, **settings)
        models.append(lightgbm.Booster(model_str=booster.model_to_string()))
        return booster

    monkeypatch.setattr(lightgbm, "train", watched)
    inputs, targets = inputs_and_targets(kind, count)
    for trees, model in zip(fit_trees(inputs, targets, seed=3), models, strict=True):
        thresholds = np.resize(trees.splits[..., 1], (300, 1)).repeat(12, axis=1)
        thresholds[abs(thresholds) < 1e-30] = 0  # LightGBM reads a number that small as zero
        rows = np.concatenate([inputs, 5 * inputs, 0 * inputs, thresholds], dtype=np.float32)
        found = trees(np.ascontiguousarray(rows.T))
        np.testing.assert_allclose(found, model.predict(rows, num_threads=1), rtol=0, atol=1e-12)
        assert (np.ptp(found) > 0) == (kind == "telling" and count > 30)


def test_a_target_gets_the_same_trees_alone_and_after_another():
    inputs, targets = inputs_and_targets("telling", 600)
    (alone,), (_, second) = fit_trees(inputs, targets[1:], 3), fit_trees(inputs, targets, 3)
    np.testing.assert_array_equal(alone.splits, second.splits)
    np.testing.assert_array_equal(alone.leaves, second.leaves)


@pytest.mark.parametrize("number", [-1, 4, np.nan])
def test_a_damaged_tree_cannot_read_outside_its_inputs(number):
    trees = Trees(np.zeros((2, 7, 3)), np.zeros((2, 8)))
    trees.splits[1, 3, 0] = number
    with pytest.raises(ValueError, match="not among the 4 given"):
        trees(np.zeros((4, 10), np.float32))
    with pytest.raises(ValueError, match="7 splits and 8 leaves"):
        Trees(trees.splits, np.zeros((1, 8)))
