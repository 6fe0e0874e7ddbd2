"""Whatever takes long says so."""

import threading
import time

import jax
import numpy as np
import pytest

from auxtasks import AuxTask
from auxtasks_benchmarks import cluster
from auxtasks_hosts import tabular
from auxtasks_hosts.dqn import Settings, Trainer, train
from auxtasks_hosts.seeds import Stream, derive, key_data
from auxtasks_hosts.training import compiled_loop


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


def slow_to_compile(capsys, heard):
    """A task that holds its host up once, until something is printed or five seconds have passed."""

    class Slow(AuxTask):
        def loss(self, step):
            if not heard:
                heard.append(wait_until(lambda: capsys.readouterr().err.strip(), 5))
            return step.batch.mean(step.features**2).sum()

    return Slow()


def test_a_flow_that_is_slow_to_compile_says_so(capsys):
    heard = []
    tabular.flow("chain", slow_to_compile(capsys, heard), 0.1)
    assert "compiling" in heard[0]


def test_an_agent_that_is_slow_to_set_up_says_so(capsys):
    heard = []
    train("tabular/chain", slow_to_compile(capsys, heard), steps=4, settings=Settings(hidden=(8,)))
    assert "setting up" in heard[0]


def test_slow_updates_make_short_stretches_with_the_same_result(monkeypatch):
    trainer = Trainer("tabular/chain", settings=Settings(hidden=(8,), batch_size=4, warmup=40))
    loop, keys = trainer.loop, [key_data(derive(0, stream)) for stream in (Stream.PARAMETERS, Stream.UPDATES)]
    loop.begin(0, trainer.runner._init(*keys))
    loop.advance(60)
    unbroken = jax.device_get(loop.state.params)

    loop.begin(0, trainer.runner._init(*keys))
    # On this clock an update takes a tenth of a stretch.
    monkeypatch.setattr(loop, "_clock", lambda: int(loop.state.updates))
    monkeypatch.setattr(compiled_loop, "_STRETCH_SECONDS", 10)
    updates = []
    while loop.vector_step < 60:
        loop.advance(min(loop.next_stop(), 60))
        updates.append(int(loop.state.updates))
    assert updates == [4, 14, 24, 34, 44, 50]
    jax.tree.map(np.testing.assert_array_equal, unbroken, loop.state.params)


def test_a_scheduler_with_no_workers_says_why_runs_wait(caplog):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, processes=False, **options) as local,
        cluster.connect(local.scheduler_address) as executor,
    ):
        future = executor.submit(threading.active_count)
        assert wait_until(lambda: f"{local.scheduler_address} has no workers" in caplog.text, 5)
        local.scale(1)
        assert future.result(timeout=30)
    assert caplog.text.count("has no workers") == 1
