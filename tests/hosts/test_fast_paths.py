"""Each fast path against the plain one."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

from auxtasks_hosts.cpu import allocator, compiler_options, convolution
from auxtasks_hosts.dqn import Settings, train
from auxtasks_hosts.networks import adapters
from auxtasks_hosts.training import optimizers, python_loop


def assert_same_derivatives(fast, plain, *inputs):
    def results(form):
        outputs, pull_back = jax.vjp(form, *inputs)
        weights = jnp.cos(jnp.arange(outputs.size, dtype=np.float32)).reshape(outputs.shape)
        return outputs, pull_back(weights), jax.jvp(form, inputs, inputs)[1]

    both = (jax.tree.leaves(jax.jit(results, static_argnums=0)(form)) for form in (fast, plain))
    for ours, expected in zip(*both, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "sides", "strides", "padding"),
    [
        ((84, 84, 4), (8, 8), (4, 4), "VALID"),
        ((39, 50, 3), (8, 5), (4, 3), "SAME"),
        ((9, 11, 2), (1, 6), (2, 1), ((0, 2), (3, 1))),
        ((10, 7, 5), (3, 3), (1, 1), "VALID"),
    ],
)
def test_a_convolution_has_the_plain_values_and_gradients(shape, sides, strides, padding):
    generator = np.random.default_rng(0)
    inputs = [generator.normal(size=x).astype(np.float32) for x in ((3, *shape), (*sides, shape[-1], 6))]
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    assert_same_derivatives(
        lambda *operands: convolution.convolve(*operands, strides, padding),
        lambda *operands: jax.lax.conv_general_dilated(*operands, strides, padding, **layout),
        *inputs,
    )


@pytest.mark.parametrize("library", ["linen", "nnx"])
def test_a_users_flax_convolutions_become_products_where_they_can(library):
    obs = jax.random.normal(jax.random.key(0), (3, 9, 8, 4))
    options = [{"strides": 2}, {"padding": "CIRCULAR"}, {"kernel_dilation": 2}, {"feature_group_count": 2}]

    def flatten(x):
        return x.reshape(len(x), -1)

    if library == "linen":
        module = linen.Sequential([*(linen.Conv(4, (3, 3), **each) for each in options), flatten])
        plain = lambda params, obs: module.apply({"params": params}, obs)  # noqa: E731
    else:
        module = nnx.Sequential(*(nnx.Conv(4, 4, (3, 3), **each, rngs=nnx.Rngs(0)) for each in options), flatten)
        plain = lambda params, obs: nnx.merge(nnx.graphdef(module), params)(obs)  # noqa: E731
    network = adapters.as_network(module, obs)
    params = jax.jit(network.init)(jax.random.key(1))
    assert_same_derivatives(network.apply, plain, params, obs)
    counts = [str(jax.make_jaxpr(form)(params, obs)).count("conv_general_dilated") for form in (network.apply, plain)]
    assert counts == [2, 4]
    switched_off = adapters.as_network(module, obs, fast_convolutions=False)
    assert str(jax.make_jaxpr(switched_off.apply)(params, obs)).count("conv_general_dilated") == 4


@pytest.mark.slow
def test_the_fast_path_of_a_built_in_encoder_can_be_switched_off():
    results = [
        train(
            "tabular/grid(rows=4, columns=4)",
            steps=120,
            settings={"observation": "pixels", "warmup": 100, "fast_convolutions": fast},
        )
        for fast in (True, False)
    ]
    np.testing.assert_allclose(results[0].features, results[1].features, atol=1e-4)


def test_only_the_cpu_is_given_its_compiler_options(monkeypatch):
    assert compiler_options.compiler_options()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert compiler_options.compiler_options() == {}


def test_an_option_in_xla_flags_outranks_ours(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    ours = compiler_options.compiler_options()
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert ours.keys() - compiler_options.compiler_options().keys() == {"xla_backend_optimization_level"}


def test_a_library_call_leaves_malloc_alone_and_the_command_tunes_it(monkeypatch, cli):
    glibc = mock.Mock()
    monkeypatch.setattr(allocator, "_glibc", None)
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda name: glibc)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", "2"))
    train("CartPole-v1", steps=8, settings=Settings(hidden=(4,), eval_episodes=1))
    assert not glibc.mallopt.called
    assert cli("train", "--env", "CartPole-v1", "--steps", 8, "--hidden", 4, "--eval-episodes", 1)[0] == 0
    assert glibc.mallopt.called


@pytest.mark.parametrize("size", [0.0, 0.1, 100.0])
def test_clipping_is_that_of_optax(size):
    grads = {"a": size * jnp.arange(3.0), "b": jnp.full((2, 2), -size)}
    ours, theirs = (
        each.update(grads, each.init(grads))[0] for each in (optimizers._clipping(2), optax.clip_by_global_norm(2))
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-6), ours, theirs)


def test_updating_while_the_envs_step_changes_nothing(monkeypatch):
    settings = Settings(
        warmup=40, batch_size=4, update_every=3, n_step=3, frame_stack=2, replay_size=200, epsilon_steps=0
    )
    features = []
    for cores in (1, 2):
        monkeypatch.setattr(python_loop.loky, "cpu_count", lambda cores=cores: cores)
        features.append(train("CartPole-v1", steps=1200, settings=settings, progress=False).features)
    np.testing.assert_array_equal(*features)


@pytest.mark.parametrize("time_limit, stays", [(40, True), (2, False)])
def test_the_gpus_path_through_a_python_env_learns_what_the_cpus_does(monkeypatch, tmp_path, time_limit, stays):
    """With replay mirrored on the device, around the ring and across a resume. Very short episodes outgrow it."""
    settings = {"warmup": 40, "batch_size": 4, "n_step": 3, "frame_stack": 2, "replay_size": 400, "hidden": (8,)}
    settings |= {"time_limit": time_limit, "epsilon_steps": 0, "epsilon": 0.5}
    monkeypatch.setattr(python_loop.loky, "cpu_count", lambda: 2)
    plain = train("Acrobot-v1", steps=1200, settings=settings).features
    monkeypatch.setattr(python_loop, "on_cpu", lambda: False)
    holding = python_loop.ReplayMirror.holding
    with mock.patch.object(python_loop.ReplayMirror, "holding", autospec=True, side_effect=holding) as reads:
        for steps in (700, 1200):
            mirrored = train("Acrobot-v1", steps=steps, settings=settings, out=tmp_path)
    np.testing.assert_allclose(mirrored.features, plain, atol=1e-5)
    assert (reads.call_count == mirrored.updates) == stays


@pytest.mark.parametrize("strides, padding", [((1, 1), "VALID"), ((2, 3), "SAME")])
def test_the_gpus_convolution_of_small_images_is_xlas(monkeypatch, strides, padding):
    monkeypatch.setattr(convolution, "on_cpu", lambda: False)
    generator = np.random.default_rng(0)
    images, kernel = (generator.normal(size=shape).astype(np.float32) for shape in [(2, 9, 10, 3), (3, 4, 3, 5)])
    expected = jax.lax.conv_general_dilated(images, kernel, strides, padding, dimension_numbers=convolution.LAYOUT)
    np.testing.assert_allclose(convolution.convolve(images, kernel, strides, padding), expected, atol=1e-4)
