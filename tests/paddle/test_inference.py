"""Predictors."""

import numpy as np
import paddle
import pytest
from paddle import inference, nn

from ferrule import _core

X = np.random.default_rng(0).normal(size=(2, 2, 5, 5)).astype("float32")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("inference") / "model"
    model = nn.Sequential(
        nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.ReLU(), nn.Flatten(), nn.Linear(27, 4)
    )
    model.eval()
    paddle.jit.save(model, str(path), [paddle.static.InputSpec([None, 2, 5, 5])])
    return (f"{path}.json", f"{path}.pdiparams"), model(paddle.to_tensor(X)).numpy()


def allocation_counts():
    return np.array([_core.memory_stats(i)["allocation"]["all"]["allocated"] for i in (0, 1)])


def devices_used(create, config, expected):
    predictor = create(config)
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(X)
    before = allocation_counts()
    predictor.run()
    result = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    np.testing.assert_allclose(result, expected, atol=1e-5)
    return np.flatnonzero(allocation_counts() - before).tolist()


@pytest.mark.parametrize(
    "create",
    [
        inference.create_predictor,
        inference.Predictor,
        lambda config: inference.create_predictor(inference.Config(config)),
    ],
)
def test_the_predictor_runs_on_the_chosen_device(saved, create):
    config = inference.Config(*saved[0])
    config.enable_use_gpu(256, 1)
    assert config.use_gpu() and config.gpu_device_id() == 1
    assert devices_used(create, config, saved[1]) == [1]


def test_other_choices(saved):
    config = inference.Config(*saved[0])
    config.enable_use_gpu(256, 2)
    with pytest.raises(ValueError, match="Invalid device id 2"):
        inference.create_predictor(config)
    config.disable_gpu()
    assert not config.use_gpu()
    assert devices_used(inference.create_predictor, config, saved[1]) == []
    config = inference.Config(*saved[0])
    config.enable_xpu()
    assert devices_used(inference.create_predictor, config, saved[1]) == [0]
