"""The v1 protocol, as a client in another language would speak it."""

import io
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import oarlock_mx as mx
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_proto.v1.training_pb2_grpc import TrainingStub
from oarlock_services.rpc import uploads
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import TOKEN, eventually, served

AUTHORIZED = {"metadata": [("authorization", f"Bearer {TOKEN}")], "timeout": 120}
LIMITS = ["--max-upload=1", "--max-nodes=50", "--max-nesting=0", "--max-queue=3", "--max-streams=2"]
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def channel(state):
    with served(state, "--workers", "2", "--device", "cpu", *LIMITS) as (_, address):
        yield grpc.insecure_channel(address)


@pytest.fixture
def stub(channel):
    return TrainingStub(channel)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def submission(edit=lambda request, files: None):
    data, labels = jobs.rows()
    files = {"symbol.json": jobs.classifier().tojson().encode(), "x.npy": npy(data), "y.npy": npy(labels)}
    train = pb.Dataset(array_files={"data": "x.npy", "softmax_label": "y.npy"})
    request = pb.JobRequest(
        workers=1, model=pb.ModelJob(train=train, batch_size=8, epochs=2, metrics=[{"name": "acc"}])
    )
    edit(request, files)
    request.files.extend(pb.FileInfo(name=name, size=len(data)) for name, data in files.items())
    return [
        pb.SubmitJobRequest(job=request),
        *(pb.SubmitJobRequest(chunk={"name": n, "data": d}) for n, d in files.items()),
    ]


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        result = call()
        list(result) if hasattr(result, "__next__") else None
    return caught.value.code(), caught.value.details()


def test_a_job_of_built_ins_needs_no_python(stub):
    job = stub.SubmitJob(iter(submission()), **AUTHORIZED)
    events = list(stub.StreamEvents(pb.StreamEventsRequest(job_id=job.id, follow=True), **AUTHORIZED))
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    states = [event.state.state for event in events if event.HasField("state")]
    assert states == [pb.JOB_STATE_QUEUED, pb.JOB_STATE_STARTING, pb.JOB_STATE_RUNNING, pb.JOB_STATE_SUCCEEDED]
    assert list(stub.StreamEvents(pb.StreamEventsRequest(job_id=job.id, after=3), **AUTHORIZED)) == events[3:]

    job = stub.GetJob(pb.GetJobRequest(job_id=job.id), **AUTHORIZED)
    assert (job.progress.step, job.last_epoch.epoch, job.last_epoch.train[0].name) == (6, 2, "accuracy")
    for file in job.files:
        chunks = stub.DownloadFile(pb.DownloadFileRequest(job_id=job.id, name=file.name), **AUTHORIZED)
        assert sum(len(chunk.data) for chunk in chunks) == file.size > 0
    outside = pb.DownloadFileRequest(job_id=job.id, name="../inputs/x.npy")
    assert refusal(lambda: stub.DownloadFile(outside, **AUTHORIZED))[0] == Code.NOT_FOUND


def test_listing_pages_from_the_newest(stub):
    submitted = [stub.SubmitJob(iter(submission()), **AUTHORIZED).id for _ in range(3)]
    for job_id in reversed(submitted):
        stub.CancelJob(pb.CancelJobRequest(job_id=job_id), **AUTHORIZED)
    first = stub.ListJobs(pb.ListJobsRequest(page_size=2), **AUTHORIZED)
    second = stub.ListJobs(pb.ListJobsRequest(page_size=1, page_token=first.next_page_token), **AUTHORIZED)
    assert [job.id for job in (*first.jobs, *second.jobs)] == submitted[::-1]


def put(name, data):
    return lambda request, files: files.update({name: data})


def archive(name, data=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, data)
    return put("code.zip", file.getvalue())


def graph(middle):
    return put("symbol.json", jobs.classifier(middle).tojson().encode())


def looping(data):
    return mx.sym.contrib.foreach(lambda row, states: (row + 1, states), data, [])[0]


UNKNOWN_OPERATOR = {"nodes": [{"op": "模型" * 2000, "name": "模型" * 2000, "inputs": []}], "heads": [[0, 0]]}
MANY_OUTPUTS = mx.sym.split(mx.sym.var("data"), 7).tojson().replace('"7"', '"4000000"').encode()
BAD_SUBMISSIONS = {
    "'../up.py', which lies outside": archive("../up.py"),
    "'/root.py', which lies outside": archive("/root.py"),
    "min_workers=2 is more than": lambda request, files: setattr(request, "min_workers", 2),
    "batch_size must be": lambda request, files: setattr(request.model, "batch_size", 0),
    "no optimizer called 'sdg'": lambda request, files: setattr(request.model.optimizer.rule, "name", "sdg"),
    "has no option 'lr'": lambda request, files: setattr(request.model.optimizer.rule.options["lr"], "number", 1),
    "'x.npy', which is not among": lambda request, files: files.pop("x.npy"),
    "has no symbol.json": lambda request, files: files.pop("symbol.json"),
    "JSON is broken": put("symbol.json", b"{"),
    "x.npy is not a readable .npy file": put("x.npy", npy(jobs.rows()[0])[:-4]),
    "y.npy is not a readable .npy file": put("y.npy", npy(np.array([print] * 24, object))),
    "'softmax_label' is 7 in row 0": put("y.npy", npy(np.full(24, 7))),
    "start.params is truncated": put("start.params", b"\x12\x01"),
    "cannot name a file": put("../escape", b"1"),
    "模型": put("symbol.json", json.dumps(UNKNOWN_OPERATOR).encode()),
    "has no objects.pickle": put("symbol.json", jobs.classifier(passing_through(print)).tojson().encode()),
}


@pytest.mark.parametrize("complaint", BAD_SUBMISSIONS)
def test_the_server_checks_jobs_itself_and_keeps_nothing_of_a_bad_one(complaint, stub, state):
    before = set(state.glob("jobs/*"))
    code, details = refusal(lambda: stub.SubmitJob(iter(submission(BAD_SUBMISSIONS[complaint])), **AUTHORIZED))
    assert (code, complaint in details) == (Code.INVALID_ARGUMENT, True), details
    assert (set(state.glob("jobs/*")), list(state.glob("uploads/*"))) == (before, [])


@pytest.mark.parametrize(
    ("messages", "code", "complaint"),
    [
        ([], Code.INVALID_ARGUMENT, "first message"),
        (submission()[:-1], Code.INVALID_ARGUMENT, "short of the end of y.npy"),
        (submission() + submission()[-1:], Code.INVALID_ARGUMENT, "longer than"),
        (submission(put("big", bytes(2**20))), Code.RESOURCE_EXHAUSTED, "--max-upload"),
        (submission(put("symbol.json", MANY_OUTPUTS)), Code.RESOURCE_EXHAUSTED, "4000001 nodes and declared outputs"),
        (submission(put("objects.pickle", b".")), Code.FAILED_PRECONDITION, "pickled by Python"),
        (submission(archive("zeros", bytes(2**21))), Code.RESOURCE_EXHAUSTED, "unpacks to 2097152 bytes"),
        (submission(graph(lambda data: sum([data] * 60))), Code.RESOURCE_EXHAUSTED, "--max-nodes allows 50"),
        (submission(graph(looping)), Code.RESOURCE_EXHAUSTED, "--max-nesting allows 0"),
    ],
    ids=[
        "empty",
        "cut short",
        "too long",
        "over the limit",
        "many outputs",
        "another Python",
        "swelling",
        "large graph",
        "deep graph",
    ],
)
def test_a_bad_upload_is_refused(messages, code, complaint, stub):
    got, details = refusal(lambda: stub.SubmitJob(iter(messages), **AUTHORIZED))
    assert (got, complaint in details) == (code, True), details


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer wrong")]], ids=["none", "wrong"])
@pytest.mark.parametrize(
    "method", list(pb.DESCRIPTOR.services_by_name["Training"].methods), ids=lambda method: method.name
)
def test_every_call_needs_the_token(method, metadata, stub):
    request = getattr(pb, method.input_type.name)()
    sent = iter([request]) if method.client_streaming else request
    assert refusal(lambda: getattr(stub, method.name)(sent, metadata=metadata, timeout=10))[0] == Code.UNAUTHENTICATED


def test_health_is_open_to_all(channel):
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="oarlock.v1.Training"), 10)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_health_checks_that_never_send_their_request_lock_nobody_out(channel, stub):
    released = threading.Event()

    def nothing():
        released.wait(60)
        yield from ()

    check = channel.stream_unary("/grpc.health.v1.Health/Check")
    # More than this server has threads.
    calls = [check.future(nothing(), timeout=30) for _ in range(70)]
    try:
        eventually(lambda: sum(call.done() for call in calls) >= 50, 20)
        assert stub.GetCluster(pb.GetClusterRequest(), **AUTHORIZED).workers == 2
        assert {call.code() for call in calls} == {Code.RESOURCE_EXHAUSTED, Code.CANCELLED}
    finally:
        released.set()


def test_reflection_lists_the_service(channel):
    class WithToken(grpc.StreamStreamClientInterceptor):
        def intercept_stream_stream(self, continuation, details, requests):
            return continuation(details._replace(metadata=AUTHORIZED["metadata"]), requests)

    services = ProtoReflectionDescriptorDatabase(grpc.intercept_channel(channel, WithToken())).get_services()
    assert "oarlock.v1.Training" in services


def test_an_unknown_job_is_not_found(stub):
    for call, request in (
        (stub.GetJob, pb.GetJobRequest),
        (stub.CancelJob, pb.CancelJobRequest),
        (stub.StreamLogs, pb.StreamLogsRequest),
    ):
        assert refusal(lambda: call(request(job_id="' OR 1=1 --"), **AUTHORIZED))[0] == Code.NOT_FOUND  # noqa: B023


def test_a_submit_that_is_retried_makes_one_job(stub):
    messages = submission(lambda request, files: setattr(request, "request_id", "once"))
    with ThreadPoolExecutor(4) as callers:
        (job_id,) = set(callers.map(lambda _: stub.SubmitJob(iter(messages), **AUTHORIZED).id, range(4)))
    stub.CancelJob(pb.CancelJobRequest(job_id=job_id), **AUTHORIZED)
    again = stub.SubmitJob(iter(messages[:1]), **AUTHORIZED)
    assert (again.id, again.state) == (job_id, pb.JOB_STATE_CANCELLED)


@pytest.mark.parametrize(
    "change",
    [
        lambda request, files: setattr(request.model, "seed", 5),
        lambda request, files: files.update({"x.npy": files["x.npy"][:-1] + b"\x01"}),
    ],
    ids=["settings", "data"],
)
def test_a_request_id_is_refused_for_other_content(change, stub):
    def named(request, files):
        request.request_id = "taken"

    job_id = stub.SubmitJob(iter(submission(named)), **AUTHORIZED).id
    stub.CancelJob(pb.CancelJobRequest(job_id=job_id), **AUTHORIZED)
    other = submission(lambda *both: named(*both) or change(*both))
    code, details = refusal(lambda: stub.SubmitJob(iter(other), **AUTHORIZED))
    assert (code, f"belongs to job {job_id}" in details) == (Code.FAILED_PRECONDITION, True)


def test_a_full_queue_and_too_many_streams_are_refused_and_cancel_still_works(stub):
    def endless(request, files):
        request.workers, request.model.epochs = 2, 10**6

    submitted = [stub.SubmitJob(iter(submission(endless)), **AUTHORIZED).id for _ in range(4)]
    code, details = refusal(lambda: stub.SubmitJob(iter(submission()), **AUTHORIZED))
    assert (code, "--max-queue allows 3" in details) == (Code.RESOURCE_EXHAUSTED, True)

    def watch():
        return stub.StreamEvents(pb.StreamEventsRequest(job_id=submitted[-1], follow=True), **AUTHORIZED)

    streams = [watch(), watch()]
    assert [next(stream).sequence for stream in streams] == [1, 1]
    code, details = refusal(watch)
    assert (code, "--max-streams allows 2" in details) == (Code.RESOURCE_EXHAUSTED, True)
    for job_id in reversed(submitted):
        stub.CancelJob(pb.CancelJobRequest(job_id=job_id), **AUTHORIZED)
    assert [list(stream)[-1].state.state for stream in streams] == [pb.JOB_STATE_CANCELLED] * 2


def test_a_deleted_job_leaves_nothing(stub, state):
    job_id = stub.SubmitJob(iter(submission()), **AUTHORIZED).id
    delete = pb.DeleteJobRequest(job_id=job_id)
    assert refusal(lambda: stub.DeleteJob(delete, **AUTHORIZED))[0] == Code.FAILED_PRECONDITION
    stub.CancelJob(pb.CancelJobRequest(job_id=job_id), **AUTHORIZED)
    stub.DeleteJob(delete, **AUTHORIZED)
    assert not (state / "jobs" / job_id).exists()
    assert refusal(lambda: stub.StreamEvents(pb.StreamEventsRequest(job_id=job_id), **AUTHORIZED))[0] == Code.NOT_FOUND


def test_an_upload_that_stalls_is_cut_off(monkeypatch):
    monkeypatch.setattr(uploads, "LONGEST_SILENCE", 0.05)
    cancelled = []
    with uploads.without_stalls([1, 2], lambda: cancelled.append("stalled")) as parts:
        next(parts)
        eventually(lambda: cancelled)
    assert cancelled == ["stalled"]
