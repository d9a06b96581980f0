"""The dashboard over a real store and dispatcher, on a cluster with no workers: jobs do what the test records."""

import contextlib
import http.client
import json
from types import SimpleNamespace

from oarlock_jobs.spec.limits import Limits
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring import listener, prometheus, routes
from oarlock_services.monitoring.views import Views
from oarlock_services.rpc.access import Tokens
from oarlock_services.rpc.control import JobControl
from oarlock_services.rpc.intake import Intake
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore
from oarlock_services.store.sweeps import Sweeps
from oarlock_services.store.users import Users
from oarlock_services.sweeps.sweeper import Sweeper
from oarlock_workers.cluster.ray_cluster import RayCluster
from tests.support.ray_cluster import TOKEN


class EmptyCluster(RayCluster):
    """It may grow, so that jobs are let in, but never does."""

    def capacity(self):
        return 0

    def ask_for(self, workers):
        pass


def open_store(folder):
    store = JobStore(folder)
    store._writer.execute("PRAGMA synchronous = OFF")
    return store


def script(*arguments):
    return pb.ScriptJob(script="train.py", arguments=arguments)


def model(optimizer="sgd", seed=0, **options):
    rule = pb.Component(name=optimizer, options={name: pb.Option(number=value) for name, value in options.items()})
    train = pb.Dataset(object_key="train")
    return pb.ModelJob(train=train, batch_size=32, epochs=2, seed=seed, optimizer=pb.Optimizer(rule=rule))


def add_job(store, name="", state=None, workers=1, priority=0, script=None, model=None, owner="", env=None, **fields):
    kind = {"script": script} if script else {"model": model or pb.ModelJob()}
    request = pb.JobRequest(name=name, workers=workers, shards=workers, priority=priority, environment=env, **kind)
    with store.files.temporary() as folder:
        job = store.add(request, folder, owner)
    if state:
        store.record(job.id, pb.Event(state=pb.StateChange(state=state)), **fields)
    return job.id


def record_step(store, job_id, step, loss=1.0, metric="loss"):
    seconds = [pb.Metric(name="data", value=0.001), pb.Metric(name="compute", value=0.003)]
    progress = pb.Progress(epoch=1, epochs=1, step=step, steps=10**6, rows_per_second=50, step_seconds=seconds)
    progress.metrics.add(name=metric, value=loss)
    store.record(job_id, pb.Event(progress=progress))


def add_files(store, job_id, files):
    for name, content in files.items():
        path = store.files.of(job_id).outputs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    store.list_files_again(job_id)


def add_sweep(store, name, trials, owner=""):
    """Each trial is its learning rate, its state and its loss."""
    varied = pb.Varied(name="lr", choices=[pb.Value(text=rate) for rate, _, _ in trials])
    plan = pb.SweepPlan(varied=[varied], metric="loss", trials=len(trials), parallel=2)
    request = pb.SweepRequest(job=pb.JobRequest(name=name, workers=1, shards=1, script=script("--lr", "{lr}")))
    with store.files.temporary() as folder:
        sweep = Sweeps(store).add(request, plan, folder, owner)
    for number, (rate, state, loss) in enumerate(trials, 1):
        job = add_job(store, f"{name} {number}", script=script("--lr", rate), owner=owner)
        ended = pb.Event(state=pb.StateChange(state=pb.JOB_STATE_SUCCEEDED))
        store.record(job, ended, sweep_id=sweep.id, trial=number)
        record_step(store, job, 1, loss)
        sweep.trials.add(number=number, values={"lr": pb.Value(text=rate)}, job_id=job, state=state, score=loss)
    finished = [trial for trial in sweep.trials if trial.state == pb.TRIAL_STATE_SUCCEEDED]
    sweep.best.CopyFrom(min(finished, key=lambda trial: trial.score))
    Sweeps(store).save(sweep, sweep.trials)
    return sweep


@contextlib.contextmanager
def idle_service(folder):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(open_store(folder)))
        cluster = EmptyCluster("cpu", limit=8, autoscales=True)
        dispatcher = Dispatcher(store, cluster, Limits(), users := Users(store))
        stack.callback(dispatcher.close, 0)
        tokens = Tokens(TOKEN, users)
        sweeper = Sweeper(store, dispatcher, Limits())
        control = JobControl(store, dispatcher, Intake(store, dispatcher, cluster, Limits()), sweeper)
        views, registry = Views(store, dispatcher, "cpu"), prometheus.registry(store, dispatcher)
        app = routes.application(views, registry, tokens, control, store)
        bound = stack.enter_context(listener.bound("127.0.0.1", 0))
        stack.enter_context(listener.serving(app, bound, None))
        port = bound.getsockname()[1]
        yield SimpleNamespace(
            store=store, dispatcher=dispatcher, users=users, port=port, url=f"http://127.0.0.1:{port}/"
        )


def fetch(port, path, token=TOKEN, method="GET", tls=None, body=None):
    kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    with contextlib.closing(kind("127.0.0.1", port, timeout=30, **options)) as connection:
        connection.request(method, path, body, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        data = response.read()
    return SimpleNamespace(
        status=response.status, headers=response.headers, data=data, text=data.decode(errors="replace")
    )


def tell(port, path, token=TOKEN, **body):
    return fetch(port, f"/api/{path}", token, "POST", body=json.dumps(body))


def ask(port, path, token=TOKEN):
    response = fetch(port, f"/api/{path}", token)
    assert response.status == 200, response.text
    return json.loads(response.text, parse_constant=_not_json)


def _not_json(word):
    raise AssertionError(f"No browser can parse {word}.")
