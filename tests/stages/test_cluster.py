"""Work that other processes do. The clusters here are real ones, on loopback."""

import os
import signal
import socket
import time
from dataclasses import replace
from unittest.mock import patch

import joblib
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from rcnn.cache import sharding
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.studies import ablate
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError
from rcnn.pipeline.features.trunk import Trunk
from rcnn.pipeline.hardware import devices
from rcnn.stages import detect
from rcnn.stages.engine import cluster
from rcnn.stages.engine.tasks import run_tasks, worker_device
from rcnn.stages.machine import Machine
from rcnn.stages.params import keys_of
from rcnn.stages.results.records import FeatureIndex
from support import outcome

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
}


@pytest.fixture(scope="module")
def client():
    # Dask limits its workers' threads through our environment, which later tests would inherit.
    with (
        patch.dict(os.environ),
        LocalCluster(n_workers=2, **LOOPBACK) as started,
        Client(started) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(sharding, "REGIONS_A_SHARD", 80)
    # That limit would also reach the regressors here, and change their last digits.
    monkeypatch.setattr("rcnn.stages.machine.usable_cores", joblib.cpu_count)


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_two_workers_give_the_local_runs_results(client, fresh, finished, rcnn, network_regions):
    folder = fresh()
    assert rcnn("run", "-C", folder, "--scheduler", client.scheduler.address).code == 0
    assert outcome(folder) == outcome(finished)
    assert network_regions == []
    assert [count > 0 for count in tasks_done(client).values()] == [True, True]


def test_a_successor_gives_the_same_on_workers_and_on_several_devices(
    client, tiny, tmp_path, monkeypatch
):
    small = {"maps.size": 128, "train.epochs": 1, "train.width": 16}
    settings = {key: value for key, value in (tiny | small).items() if key in keys_of("faster")}
    local, spread, shared = (init_workspace(tmp_path / n, "faster", settings).folder for n in "abc")
    monkeypatch.setattr(sharding, "_MAPS_A_SHARD", 4)
    open_workspace(local).update("evaluate")
    monkeypatch.delattr(Trunk, "stream")
    open_workspace(spread, Machine(scheduler=client.scheduler.address)).update("evaluate")
    monkeypatch.setattr(devices, "every_device", lambda name: ["cpu", "cpu"])
    open_workspace(shared).update("evaluate")
    assert outcome(spread) == outcome(shared) == outcome(local)


def test_workers_train_an_ablations_variants(client, copied, fresh, monkeypatch):
    specs = ["svm.negative_iou=0.1,0.5", "regression.min_iou=0.5"]
    local, _ = ablate(open_workspace(copied), specs)
    for stage in ("svm", "regression"):
        monkeypatch.delattr(f"rcnn.stages.{stage}.build")
    spread, _ = ablate(open_workspace(fresh(), Machine(scheduler=client.scheduler.address)), specs)
    assert spread.points == local.points


def test_workers_cache_pool5_for_a_studys_heads(client, fresh, network_regions):
    head = {"finetune.scope": "head", "finetune.width": 16, "finetune.iterations": 2}
    machine = Machine(scheduler=client.scheduler.address)
    study, _ = ablate(open_workspace(fresh(head), machine), ["finetune.seed=1"])
    assert [point.test.map > 0 for point in study.points] == [True, True]
    assert network_regions == []


def test_a_killed_worker_costs_only_its_shard(client, fresh, finished, tmp_path):
    log = tmp_path / "saved"
    log.touch()

    class DieInsteadOfTheFourthSave(WorkerPlugin):
        def setup(self, worker):
            from rcnn.cache.store import Store

            self.save = save = Store.save

            def logged(store, name, artefact):
                if name.startswith("features/fc7"):
                    earlier = log.read_text().split()
                    with log.open("a") as file:
                        print(name, file=file)
                    if len(earlier) >= 3 and not (tmp_path / "killed").exists():
                        (tmp_path / "killed").mkdir()
                        os.kill(os.getpid(), signal.SIGKILL)
                save(store, name, artefact)

            Store.save = logged

        def teardown(self, worker):
            from rcnn.cache.store import Store

            Store.save = self.save

    client.register_plugin(DieInsteadOfTheFourthSave(), name="die")
    workspace = open_workspace(fresh(), Machine(scheduler=client.scheduler.address))
    workspace.update()
    client.unregister_worker_plugin("die")
    shards = len(workspace.run.result(FeatureIndex).index)
    assert len(log.read_text().split()) == shards + 1
    assert outcome(workspace.folder) == outcome(finished)


def test_workers_refuse_other_code_and_a_store_they_cannot_see(client, finished, tmp_path):
    run = open_workspace(finished, Machine(scheduler=client.scheduler.address)).run
    with run.machine.cluster:
        with pytest.raises(RcnnError, match="shared filesystem"):
            list(run.machine.cluster.results([os.getpid], tmp_path / "absent"))
        assert list(run_tasks(run, run.code("svm"), [lambda: [1]])) == [1]
        with pytest.raises(RcnnError, match="a worker runs other code"):
            list(run_tasks(run, replace(run.code("svm"), digest="edited"), [lambda: [1]]))


def test_a_worker_says_what_auto_precision_is(client, fresh):
    machine = Machine(scheduler=client.scheduler.address)
    workspace = open_workspace(fresh({"backbone.precision": "auto"}), machine)
    workspace.update("features")
    shard = workspace.store.load(workspace.run.result(FeatureIndex).shards[0])
    assert shard.meta["precision"] == devices.choose_precision(devices.choose_device("cpu"), "auto")


def test_a_scheduler_that_stops_is_named(tmp_path):
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as started:
        joined = cluster.Cluster(started.scheduler_address)
        with joined, pytest.raises(RcnnError, match="lost the scheduler"):
            for _ in joined.results([lambda: time.sleep(0.2)] * 20, tmp_path):
                started.close()


@pytest.mark.parametrize("kind", ["closed", "silent", "misspelt"])
def test_an_unreachable_scheduler_is_named(copied, rcnn, monkeypatch, kind):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if kind == "silent":
            server.listen()
        address = f"{'tpc' if kind == 'misspelt' else 'tcp'}://127.0.0.1:{server.getsockname()[1]}"
        printed = rcnn("run", "-C", copied, "--scheduler", address)
    assert (printed.code, f"no Dask scheduler answers at {address}" in printed.err) == (1, True)


def test_each_device_gets_a_process(finished):
    def task():
        time.sleep(0.1)
        return [(os.getpid(), worker_device())]

    run = open_workspace(finished).run
    found = set(run_tasks(run, run.code("features"), [task] * 6, devices=["cuda:0", "cuda:1"]))
    assert sorted(device for _, device in found) == ["cuda:0", "cuda:1"]
    assert len({pid for pid, _ in found} - {os.getpid()}) == 2


def test_several_devices_and_processes_give_the_results_of_one(
    fresh, finished, monkeypatch, network_regions
):
    monkeypatch.setattr(devices, "every_device", lambda name: ["cpu", "cpu"])
    monkeypatch.setattr(detect, "_SHARDS_TO_REPAY_A_PROCESS", 1)
    workspace = open_workspace(fresh(), Machine(workers=2))
    workspace.update()
    assert network_regions == []
    assert outcome(workspace.folder) == outcome(finished)
