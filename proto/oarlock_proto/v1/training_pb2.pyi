from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_STARTING: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]

class TrialState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRIAL_STATE_UNSPECIFIED: _ClassVar[TrialState]
    TRIAL_STATE_QUEUED: _ClassVar[TrialState]
    TRIAL_STATE_RUNNING: _ClassVar[TrialState]
    TRIAL_STATE_SUCCEEDED: _ClassVar[TrialState]
    TRIAL_STATE_FAILED: _ClassVar[TrialState]
    TRIAL_STATE_CANCELLED: _ClassVar[TrialState]
    TRIAL_STATE_STOPPED: _ClassVar[TrialState]
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_STARTING: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState
TRIAL_STATE_UNSPECIFIED: TrialState
TRIAL_STATE_QUEUED: TrialState
TRIAL_STATE_RUNNING: TrialState
TRIAL_STATE_SUCCEEDED: TrialState
TRIAL_STATE_FAILED: TrialState
TRIAL_STATE_CANCELLED: TrialState
TRIAL_STATE_STOPPED: TrialState

class SubmitJobRequest(_message.Message):
    __slots__ = ("job", "chunk", "sweep")
    JOB_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    job: JobRequest
    chunk: FileChunk
    sweep: SweepRequest
    def __init__(self, job: _Optional[_Union[JobRequest, _Mapping]] = ..., chunk: _Optional[_Union[FileChunk, _Mapping]] = ..., sweep: _Optional[_Union[SweepRequest, _Mapping]] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class JobRequest(_message.Message):
    __slots__ = ("name", "priority", "workers", "shards", "files", "python_version", "model", "script", "request_id", "min_workers", "stop_at_nan", "environment", "requirements")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MIN_WORKERS_FIELD_NUMBER: _ClassVar[int]
    STOP_AT_NAN_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    priority: int
    workers: int
    shards: int
    files: _containers.RepeatedCompositeFieldContainer[FileInfo]
    python_version: str
    model: ModelJob
    script: ScriptJob
    request_id: str
    min_workers: int
    stop_at_nan: bool
    environment: _containers.ScalarMap[str, str]
    requirements: str
    def __init__(self, name: _Optional[str] = ..., priority: _Optional[int] = ..., workers: _Optional[int] = ..., shards: _Optional[int] = ..., files: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ..., python_version: _Optional[str] = ..., model: _Optional[_Union[ModelJob, _Mapping]] = ..., script: _Optional[_Union[ScriptJob, _Mapping]] = ..., request_id: _Optional[str] = ..., min_workers: _Optional[int] = ..., stop_at_nan: bool = ..., environment: _Optional[_Mapping[str, str]] = ..., requirements: _Optional[str] = ...) -> None: ...

class ScriptJob(_message.Message):
    __slots__ = ("script", "is_module", "arguments", "replicas", "restartable", "metrics")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    IS_MODULE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    RESTARTABLE_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    script: str
    is_module: bool
    arguments: _containers.RepeatedScalarFieldContainer[str]
    replicas: int
    restartable: bool
    metrics: _containers.ScalarMap[str, str]
    def __init__(self, script: _Optional[str] = ..., is_module: bool = ..., arguments: _Optional[_Iterable[str]] = ..., replicas: _Optional[int] = ..., restartable: bool = ..., metrics: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ModelJob(_message.Message):
    __slots__ = ("train", "validation", "batch_size", "epochs", "seed", "shuffle", "optimizer", "initializer", "metrics", "dtype", "kvstore", "deterministic", "checkpoint_every", "profile_steps")
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    KVSTORE_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_EVERY_FIELD_NUMBER: _ClassVar[int]
    PROFILE_STEPS_FIELD_NUMBER: _ClassVar[int]
    train: Dataset
    validation: Dataset
    batch_size: int
    epochs: int
    seed: int
    shuffle: bool
    optimizer: Optimizer
    initializer: Component
    metrics: _containers.RepeatedCompositeFieldContainer[Component]
    dtype: str
    kvstore: str
    deterministic: bool
    checkpoint_every: int
    profile_steps: int
    def __init__(self, train: _Optional[_Union[Dataset, _Mapping]] = ..., validation: _Optional[_Union[Dataset, _Mapping]] = ..., batch_size: _Optional[int] = ..., epochs: _Optional[int] = ..., seed: _Optional[int] = ..., shuffle: bool = ..., optimizer: _Optional[_Union[Optimizer, _Mapping]] = ..., initializer: _Optional[_Union[Component, _Mapping]] = ..., metrics: _Optional[_Iterable[_Union[Component, _Mapping]]] = ..., dtype: _Optional[str] = ..., kvstore: _Optional[str] = ..., deterministic: bool = ..., checkpoint_every: _Optional[int] = ..., profile_steps: _Optional[int] = ...) -> None: ...

class Dataset(_message.Message):
    __slots__ = ("array_files", "object_key", "label_names")
    class ArrayFilesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ARRAY_FILES_FIELD_NUMBER: _ClassVar[int]
    OBJECT_KEY_FIELD_NUMBER: _ClassVar[int]
    LABEL_NAMES_FIELD_NUMBER: _ClassVar[int]
    array_files: _containers.ScalarMap[str, str]
    object_key: str
    label_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, array_files: _Optional[_Mapping[str, str]] = ..., object_key: _Optional[str] = ..., label_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ("rule", "lr_scheduler", "lr_mult", "wd_mult")
    class LrMultEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class WdMultEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    RULE_FIELD_NUMBER: _ClassVar[int]
    LR_SCHEDULER_FIELD_NUMBER: _ClassVar[int]
    LR_MULT_FIELD_NUMBER: _ClassVar[int]
    WD_MULT_FIELD_NUMBER: _ClassVar[int]
    rule: Component
    lr_scheduler: Component
    lr_mult: _containers.ScalarMap[str, float]
    wd_mult: _containers.ScalarMap[str, float]
    def __init__(self, rule: _Optional[_Union[Component, _Mapping]] = ..., lr_scheduler: _Optional[_Union[Component, _Mapping]] = ..., lr_mult: _Optional[_Mapping[str, float]] = ..., wd_mult: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Component(_message.Message):
    __slots__ = ("name", "object_key", "options")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Option
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Option, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_KEY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    object_key: str
    options: _containers.MessageMap[str, Option]
    def __init__(self, name: _Optional[str] = ..., object_key: _Optional[str] = ..., options: _Optional[_Mapping[str, Option]] = ...) -> None: ...

class Option(_message.Message):
    __slots__ = ("flag", "integer", "number", "text", "items")
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    flag: bool
    integer: int
    number: float
    text: str
    items: OptionList
    def __init__(self, flag: bool = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., text: _Optional[str] = ..., items: _Optional[_Union[OptionList, _Mapping]] = ...) -> None: ...

class OptionList(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Option]
    def __init__(self, items: _Optional[_Iterable[_Union[Option, _Mapping]]] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "name", "state", "detail", "priority", "workers", "shards", "submitted_at", "started_at", "ended_at", "progress", "last_epoch", "failure", "files", "kernels", "kind", "min_workers", "running_workers", "checkpoint_step", "restarts", "waiting", "owner", "model", "script", "environment", "requirements", "running_seconds", "updated_at", "attempts", "sweep_id", "trial", "values")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    LAST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MIN_WORKERS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_WORKERS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_STEP_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_AT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    SWEEP_ID_FIELD_NUMBER: _ClassVar[int]
    TRIAL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: JobState
    detail: str
    priority: int
    workers: int
    shards: int
    submitted_at: _timestamp_pb2.Timestamp
    started_at: _timestamp_pb2.Timestamp
    ended_at: _timestamp_pb2.Timestamp
    progress: Progress
    last_epoch: EpochResult
    failure: Failure
    files: _containers.RepeatedCompositeFieldContainer[FileInfo]
    kernels: KernelUses
    kind: str
    min_workers: int
    running_workers: int
    checkpoint_step: int
    restarts: int
    waiting: str
    owner: str
    model: ModelJob
    script: ScriptJob
    environment: _containers.RepeatedScalarFieldContainer[str]
    requirements: str
    running_seconds: float
    updated_at: _timestamp_pb2.Timestamp
    attempts: int
    sweep_id: str
    trial: int
    values: _containers.MessageMap[str, Value]
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., detail: _Optional[str] = ..., priority: _Optional[int] = ..., workers: _Optional[int] = ..., shards: _Optional[int] = ..., submitted_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., ended_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., last_epoch: _Optional[_Union[EpochResult, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., files: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ..., kernels: _Optional[_Union[KernelUses, _Mapping]] = ..., kind: _Optional[str] = ..., min_workers: _Optional[int] = ..., running_workers: _Optional[int] = ..., checkpoint_step: _Optional[int] = ..., restarts: _Optional[int] = ..., waiting: _Optional[str] = ..., owner: _Optional[str] = ..., model: _Optional[_Union[ModelJob, _Mapping]] = ..., script: _Optional[_Union[ScriptJob, _Mapping]] = ..., environment: _Optional[_Iterable[str]] = ..., requirements: _Optional[str] = ..., running_seconds: _Optional[float] = ..., updated_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., attempts: _Optional[int] = ..., sweep_id: _Optional[str] = ..., trial: _Optional[int] = ..., values: _Optional[_Mapping[str, Value]] = ...) -> None: ...

class KernelUses(_message.Message):
    __slots__ = ("uses",)
    USES_FIELD_NUMBER: _ClassVar[int]
    uses: _containers.RepeatedCompositeFieldContainer[KernelUse]
    def __init__(self, uses: _Optional[_Iterable[_Union[KernelUse, _Mapping]]] = ...) -> None: ...

class KernelUse(_message.Message):
    __slots__ = ("operator", "kernel", "nodes")
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    operator: str
    kernel: str
    nodes: int
    def __init__(self, operator: _Optional[str] = ..., kernel: _Optional[str] = ..., nodes: _Optional[int] = ...) -> None: ...

class FileInfo(_message.Message):
    __slots__ = ("name", "size", "link")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    name: str
    size: int
    link: str
    def __init__(self, name: _Optional[str] = ..., size: _Optional[int] = ..., link: _Optional[str] = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("epoch", "epochs", "step", "steps", "rows_per_second", "learning_rate", "metrics", "step_seconds")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    ROWS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    epochs: int
    step: int
    steps: int
    rows_per_second: float
    learning_rate: float
    metrics: _containers.RepeatedCompositeFieldContainer[Metric]
    step_seconds: _containers.RepeatedCompositeFieldContainer[Metric]
    def __init__(self, epoch: _Optional[int] = ..., epochs: _Optional[int] = ..., step: _Optional[int] = ..., steps: _Optional[int] = ..., rows_per_second: _Optional[float] = ..., learning_rate: _Optional[float] = ..., metrics: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., step_seconds: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ...) -> None: ...

class EpochResult(_message.Message):
    __slots__ = ("epoch", "seconds", "train", "validation", "loss_scale", "skipped_steps")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    LOSS_SCALE_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    seconds: float
    train: _containers.RepeatedCompositeFieldContainer[Metric]
    validation: _containers.RepeatedCompositeFieldContainer[Metric]
    loss_scale: float
    skipped_steps: int
    def __init__(self, epoch: _Optional[int] = ..., seconds: _Optional[float] = ..., train: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., validation: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., loss_scale: _Optional[float] = ..., skipped_steps: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("message", "worker", "traceback")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    message: str
    worker: int
    traceback: str
    def __init__(self, message: _Optional[str] = ..., worker: _Optional[int] = ..., traceback: _Optional[str] = ...) -> None: ...

class StateChange(_message.Message):
    __slots__ = ("state", "detail", "workers")
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    state: JobState
    detail: str
    workers: int
    def __init__(self, state: _Optional[_Union[JobState, str]] = ..., detail: _Optional[str] = ..., workers: _Optional[int] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: int
    def __init__(self, step: _Optional[int] = ...) -> None: ...

class Waiting(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("sequence", "time", "state", "progress", "epoch", "kernels", "checkpoint", "waiting")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    time: _timestamp_pb2.Timestamp
    state: StateChange
    progress: Progress
    epoch: EpochResult
    kernels: KernelUses
    checkpoint: Checkpoint
    waiting: Waiting
    def __init__(self, sequence: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., state: _Optional[_Union[StateChange, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., epoch: _Optional[_Union[EpochResult, _Mapping]] = ..., kernels: _Optional[_Union[KernelUses, _Mapping]] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., waiting: _Optional[_Union[Waiting, _Mapping]] = ...) -> None: ...

class LogChunk(_message.Message):
    __slots__ = ("sequence", "worker", "text")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    worker: int
    text: str
    def __init__(self, sequence: _Optional[int] = ..., worker: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("job_id", "with_files")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    WITH_FILES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    with_files: bool
    def __init__(self, job_id: _Optional[str] = ..., with_files: bool = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class ResumeJobRequest(_message.Message):
    __slots__ = ("job_id", "epochs", "workers", "min_workers", "priority", "arguments", "restartable")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    MIN_WORKERS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    RESTARTABLE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    epochs: int
    workers: int
    min_workers: int
    priority: int
    arguments: Arguments
    restartable: bool
    def __init__(self, job_id: _Optional[str] = ..., epochs: _Optional[int] = ..., workers: _Optional[int] = ..., min_workers: _Optional[int] = ..., priority: _Optional[int] = ..., arguments: _Optional[_Union[Arguments, _Mapping]] = ..., restartable: bool = ...) -> None: ...

class Arguments(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, words: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class DeleteJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StreamEventsRequest(_message.Message):
    __slots__ = ("job_id", "after", "follow")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    after: int
    follow: bool
    def __init__(self, job_id: _Optional[str] = ..., after: _Optional[int] = ..., follow: bool = ...) -> None: ...

class StreamLogsRequest(_message.Message):
    __slots__ = ("job_id", "after", "follow")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    after: int
    follow: bool
    def __init__(self, job_id: _Optional[str] = ..., after: _Optional[int] = ..., follow: bool = ...) -> None: ...

class DownloadFileRequest(_message.Message):
    __slots__ = ("job_id", "name")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    name: str
    def __init__(self, job_id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class GetClusterRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Cluster(_message.Message):
    __slots__ = ("device", "workers", "free_workers", "max_workers", "caller", "hides_state")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    FREE_WORKERS_FIELD_NUMBER: _ClassVar[int]
    MAX_WORKERS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    HIDES_STATE_FIELD_NUMBER: _ClassVar[int]
    device: str
    workers: int
    free_workers: int
    max_workers: int
    caller: User
    hides_state: bool
    def __init__(self, device: _Optional[str] = ..., workers: _Optional[int] = ..., free_workers: _Optional[int] = ..., max_workers: _Optional[int] = ..., caller: _Optional[_Union[User, _Mapping]] = ..., hides_state: bool = ...) -> None: ...

class User(_message.Message):
    __slots__ = ("name", "read_only", "max_workers", "added_at")
    NAME_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    MAX_WORKERS_FIELD_NUMBER: _ClassVar[int]
    ADDED_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    read_only: bool
    max_workers: int
    added_at: _timestamp_pb2.Timestamp
    def __init__(self, name: _Optional[str] = ..., read_only: bool = ..., max_workers: _Optional[int] = ..., added_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class AddUserResponse(_message.Message):
    __slots__ = ("user", "token")
    USER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    user: User
    token: str
    def __init__(self, user: _Optional[_Union[User, _Mapping]] = ..., token: _Optional[str] = ...) -> None: ...

class ListUsersRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListUsersResponse(_message.Message):
    __slots__ = ("users",)
    USERS_FIELD_NUMBER: _ClassVar[int]
    users: _containers.RepeatedCompositeFieldContainer[User]
    def __init__(self, users: _Optional[_Iterable[_Union[User, _Mapping]]] = ...) -> None: ...

class RemoveUserRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class SweepRequest(_message.Message):
    __slots__ = ("job", "plan")
    JOB_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    job: JobRequest
    plan: SweepPlan
    def __init__(self, job: _Optional[_Union[JobRequest, _Mapping]] = ..., plan: _Optional[_Union[SweepPlan, _Mapping]] = ...) -> None: ...

class SweepPlan(_message.Message):
    __slots__ = ("varied", "metric", "maximize", "trials", "parallel", "seed", "stop_early", "stop_after")
    VARIED_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    MAXIMIZE_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    PARALLEL_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STOP_EARLY_FIELD_NUMBER: _ClassVar[int]
    STOP_AFTER_FIELD_NUMBER: _ClassVar[int]
    varied: _containers.RepeatedCompositeFieldContainer[Varied]
    metric: str
    maximize: bool
    trials: int
    parallel: int
    seed: int
    stop_early: bool
    stop_after: int
    def __init__(self, varied: _Optional[_Iterable[_Union[Varied, _Mapping]]] = ..., metric: _Optional[str] = ..., maximize: bool = ..., trials: _Optional[int] = ..., parallel: _Optional[int] = ..., seed: _Optional[int] = ..., stop_early: bool = ..., stop_after: _Optional[int] = ...) -> None: ...

class Varied(_message.Message):
    __slots__ = ("name", "choices", "range")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    choices: _containers.RepeatedCompositeFieldContainer[Value]
    range: Range
    def __init__(self, name: _Optional[str] = ..., choices: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., range: _Optional[_Union[Range, _Mapping]] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ("low", "high", "log", "integer")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    low: float
    high: float
    log: bool
    integer: bool
    def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ..., log: bool = ..., integer: bool = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("text", "plain")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    text: str
    plain: Option
    def __init__(self, text: _Optional[str] = ..., plain: _Optional[_Union[Option, _Mapping]] = ...) -> None: ...

class Sweep(_message.Message):
    __slots__ = ("id", "name", "owner", "state", "detail", "submitted_at", "ended_at", "plan", "job", "trials", "best", "ended_trials", "is_cancelling")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    ENDED_TRIALS_FIELD_NUMBER: _ClassVar[int]
    IS_CANCELLING_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    owner: str
    state: JobState
    detail: str
    submitted_at: _timestamp_pb2.Timestamp
    ended_at: _timestamp_pb2.Timestamp
    plan: SweepPlan
    job: Job
    trials: _containers.RepeatedCompositeFieldContainer[Trial]
    best: Trial
    ended_trials: int
    is_cancelling: bool
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., owner: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., detail: _Optional[str] = ..., submitted_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., ended_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., plan: _Optional[_Union[SweepPlan, _Mapping]] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., trials: _Optional[_Iterable[_Union[Trial, _Mapping]]] = ..., best: _Optional[_Union[Trial, _Mapping]] = ..., ended_trials: _Optional[int] = ..., is_cancelling: bool = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("number", "values", "job_id", "state", "detail", "score", "is_validation", "earlier_job_ids", "stop_reason", "is_resumed")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    IS_VALIDATION_FIELD_NUMBER: _ClassVar[int]
    EARLIER_JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    IS_RESUMED_FIELD_NUMBER: _ClassVar[int]
    number: int
    values: _containers.MessageMap[str, Value]
    job_id: str
    state: TrialState
    detail: str
    score: float
    is_validation: bool
    earlier_job_ids: _containers.RepeatedScalarFieldContainer[str]
    stop_reason: str
    is_resumed: bool
    def __init__(self, number: _Optional[int] = ..., values: _Optional[_Mapping[str, Value]] = ..., job_id: _Optional[str] = ..., state: _Optional[_Union[TrialState, str]] = ..., detail: _Optional[str] = ..., score: _Optional[float] = ..., is_validation: bool = ..., earlier_job_ids: _Optional[_Iterable[str]] = ..., stop_reason: _Optional[str] = ..., is_resumed: bool = ...) -> None: ...

class GetSweepRequest(_message.Message):
    __slots__ = ("sweep_id",)
    SWEEP_ID_FIELD_NUMBER: _ClassVar[int]
    sweep_id: str
    def __init__(self, sweep_id: _Optional[str] = ...) -> None: ...

class ListSweepsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSweepsResponse(_message.Message):
    __slots__ = ("sweeps", "next_page_token")
    SWEEPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sweeps: _containers.RepeatedCompositeFieldContainer[Sweep]
    next_page_token: str
    def __init__(self, sweeps: _Optional[_Iterable[_Union[Sweep, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class CancelSweepRequest(_message.Message):
    __slots__ = ("sweep_id",)
    SWEEP_ID_FIELD_NUMBER: _ClassVar[int]
    sweep_id: str
    def __init__(self, sweep_id: _Optional[str] = ...) -> None: ...

class DeleteSweepRequest(_message.Message):
    __slots__ = ("sweep_id", "keep_jobs")
    SWEEP_ID_FIELD_NUMBER: _ClassVar[int]
    KEEP_JOBS_FIELD_NUMBER: _ClassVar[int]
    sweep_id: str
    keep_jobs: bool
    def __init__(self, sweep_id: _Optional[str] = ..., keep_jobs: bool = ...) -> None: ...

class DeleteSweepResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
