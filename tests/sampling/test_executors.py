import os
import signal
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pfplab as pfp
from pfplab.compiler import sampler as compiled
from pfplab.sampling import executors
from tests.support import random_gaussian, small_cnn

NET = small_cnn()
X = random_gaussian(np.random.default_rng(0), (7, *NET.input_shape))


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *args):
        self.tasks += 1
        return super().submit(*args)


@pytest.fixture
def pool():
    with Counting(3) as executor:
        yield executor


@pytest.mark.parametrize("x", [X, X.mean], ids=["gaussian", "array"])
@pytest.mark.parametrize(("method", "local"), [("independent", False), ("antithetic", False), ("sobol", "dense")])
def test_both_samplers_give_the_serial_draws(pool, x, method, local):
    options = {"n": 23, "seed": 3, "method": method, "local": local, "chunk_size": 21}
    assert_array_equal(pfp.sample(NET, x, executor=pool, **options), pfp.sample(NET, x, **options))
    sampler = pfp.compile_sampler(NET, method=method, local=local)
    assert_array_equal(sampler(x, 23, 3, executor=pool), sampler(x, 23, 3))
    assert pool.tasks == 8 + 23


def test_a_worker_compiles_each_sampler_once(pool, monkeypatch):
    samplers, nets, real = [pfp.compile_sampler(small_cnn(seed)) for seed in (0, 1)], [], compiled.compile_draws
    monkeypatch.setattr(compiled, "compile_draws", lambda net, threads: nets.append(net) or real(net, threads))
    for sampler in samplers:
        assert_array_equal(sampler(X.mean, 9, executor=pool), sampler(X.mean, 9))
    assert nets == [sampler.net for sampler in samplers]


def test_evaluations_give_the_serial_figures(pool, monkeypatch):
    for module in ("comparison.latency", "tradeoff.search"):
        monkeypatch.setattr(
            f"pfplab.analysis.{module}.time_calls",
            lambda calls, **_: dict.fromkeys(calls, pfp.analysis.Timing(1, 1, 1)),
        )
    shared, serial = (pfp.compare(NET, X.mean, unfamiliar=-X.mean, n=16, executor=e) for e in (pool, None))
    assert shared.table.equals(serial.table)
    assert pool.tasks == 2 * 16
    shared = pfp.frontier(NET, X.mean, n=16, covariances=(), hybrids={}, draws=(2, 4), runs=1, executor=pool)
    assert_array_equal(shared.reference.groups, serial.familiar["Sampling"].reference.groups)
    assert pool.tasks == 3 * 16


@pytest.mark.parametrize("error", [KeyboardInterrupt, pfp.PfpError])
def test_few_tasks_are_pending_and_an_interrupt_cancels_them(monkeypatch, error):
    futures, x, out = [], np.zeros(10), np.empty((64, 10))

    class Stalled(Executor):
        def submit(self, *args):
            futures.append(Future())
            if len(futures) == 1:
                futures[0].set_exception(error())
            return futures[-1]

    monkeypatch.setattr(executors, "_PENDING_BYTES", 5 * (x.nbytes + out[0].nbytes))
    with pytest.raises(error):
        executors.fill_on(Stalled(), None, x, out, progress=False)
    assert [future.cancelled() for future in futures] == [False, True, True, True, True]


def test_a_task_that_fails_is_tried_once_more(pool):
    failures, out = {3: 1}, np.empty((8, 1))

    def task(x, draws):
        if failures.get(draws.start):
            failures[draws.start] -= 1
            raise ValueError("lost")
        return np.array(draws)[:, None]

    executors.fill_on(pool, task, np.zeros(1), out, progress=False)
    assert (out.ravel().tolist(), pool.tasks) == (list(range(8)), 9)
    failures[3] = 2
    with pytest.raises(ValueError, match="lost"):
        executors.fill_on(pool, task, np.zeros(1), out, progress=False)


@pytest.mark.parametrize("run", [pfp.sample, pfp.compare, pfp.frontier])
def test_other_things_are_refused(run):
    with pytest.raises(pfp.PfpError, match="executor must be"):
        run(NET, X, executor=4)


@pytest.fixture(scope="module")
def client():
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    loopback["scheduler_kwargs"]["dashboard"] = False
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_dask_cluster_gives_the_serial_draws(client):
    options = {"n": 12, "chunk_size": 14}
    assert_array_equal(pfp.sample(NET, X, executor=client.get_executor(), **options), pfp.sample(NET, X, **options))
    with pytest.raises(pfp.PfpError, match=r"client\.get_executor"):
        pfp.sample(NET, X, executor=client)


def test_a_dask_task_that_fails_once_recovers(client, tmp_path):
    def task(x, draws):
        if not (mark := tmp_path / str(draws.start)).exists():
            mark.touch()
            raise OSError("a passing fault")
        return np.array(draws)[:, None]

    executors.fill_on(client.get_executor(), task, np.zeros(1), out := np.empty((10, 1)), progress=False)
    assert out.ravel().tolist() == list(range(10))


def test_a_dask_worker_may_be_killed_midway(client, tmp_path):
    sampler, dask, workers = pfp.compile_sampler(NET), client.get_executor(), set(client.run(os.getpid).values())

    def logged(task, x, draws):
        """The first worker that has finished a task and takes one from the second half is killed in it."""
        out, log = task(x, draws), tmp_path / f"{os.getpid()}.log"
        if draws.start >= 12 and log.exists():
            try:
                with (tmp_path / "killed").open("x") as note:
                    note.write(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        log.touch()
        return out

    class Killing(Executor):
        def submit(self, *args):
            return dask.submit(logged, *args)

    assert_array_equal(sampler(X.mean, 24, executor=Killing()), sampler(X.mean, 24))
    assert int((tmp_path / "killed").read_text()) in workers
    assert len(workers) == 2
