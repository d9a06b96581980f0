"""The training that jobs.py submits, as a bare loop in each framework. Each gives its epochs' seconds and losses."""

import time

import networks
import numpy as np
import python_network
import training_steps

networks.WORK["python"] = (python_network.build, (64, python_network.WIDTH))


def data_for(network, steps):
    batch_size, *shape = networks.WORK[network][1]
    return training_steps.batch_of((steps * batch_size, *shape))


def _epochs(step, network, steps, epochs, rows=slice(None)):
    data = {name: np.split(array, steps) for name, array in data_for(network, steps).items()}
    batches = [{name: parts[number][rows] for name, parts in data.items()} for number in range(steps)]
    labels = np.concatenate([batch["softmax_label"] for batch in batches]).astype(int)
    seconds, losses = [], []
    for _ in range(epochs):
        began = time.perf_counter()
        outputs = [step(batch) for batch in batches]
        seconds.append(time.perf_counter() - began)
        losses.append(-float(np.log(np.concatenate(outputs)[np.arange(len(labels)), labels]).mean()))
    return {"seconds": seconds, "losses": losses}


def oarlock_loop(network, steps, epochs):
    return _epochs(training_steps.oarlock_step(network, networks.WORK[network][1]), network, steps, epochs)


def mxnet_loop(contexts, network, steps, epochs):
    return _epochs(training_steps.mxnet_step(network, networks.WORK[network][1], contexts), network, steps, epochs)


def torch_loop(rank, workers, meeting, channels_last, network, steps, epochs):
    import torch

    def distributed(model):
        # Each shard keeps its own running statistics, as in Oarlock and MXNet.
        options = {"forward_sync_buffers": False, "gradient_as_bucket_view": True}
        return torch.nn.parallel.DistributedDataParallel(model, **options)

    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=workers)
    shape = networks.WORK[network][1]
    step = training_steps.torch_step(network, shape, channels_last, distributed if workers > 1 else lambda model: model)
    share = shape[0] // workers
    result = _epochs(step, network, steps, epochs, slice(rank * share, (rank + 1) * share))
    torch.distributed.destroy_process_group()
    return result


def ray_train_starts(network, workers, starts, pause):
    """For each run of one step on a Ray that is up: the seconds from `fit` until that step is done, and its loss."""
    import frame

    with frame.ray_kept_local() as folder:
        import ray
        from ray.train import RunConfig, ScalingConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        def train(config):
            # TorchTrainer's own rendezvous listens on every interface and looks host names up, so a file serves.
            rank = ray.train.get_context().get_world_rank()
            (loss,) = torch_loop(rank, workers, (config["folder"] / "meeting").as_uri(), False, network, 1, 1)["losses"]
            np.save(config["folder"] / f"{rank}.npy", [time.time(), loss])

        ray.init(address="local", num_cpus=workers, include_dashboard=False, log_to_driver=False)
        results = []
        for number in range(starts):
            (own := folder / f"run-{number}").mkdir()
            time.sleep(pause)
            began = time.time()
            DataParallelTrainer(
                train,
                train_loop_config={"folder": own},
                scaling_config=ScalingConfig(num_workers=workers),
                run_config=RunConfig(storage_path=str(own)),
            ).fit()
            ends, losses = np.transpose([np.load(own / f"{rank}.npy") for rank in range(workers)])
            results.append({"seconds": ends.max() - began, "loss": losses.mean()})
        ray.shutdown()
    return results
