"""How the kvstore would scale to many GPUs, worked out from the rows of the parts `hosts` and `kvstore`."""

from typing import NamedTuple

MEGABYTES = 102
LINKS = {"unshaped": None, "10 Gbit/s": 10}
GPUS, GPUS_ON_A_HOST = (8, 16, 32, 64, 128, 256), 8
MODELS = {"ResNet-50": (102, 100), "BERT-base": (440, 200)}
"""Megabytes of float32 gradients, and the milliseconds that one GPU is assumed to take for a step."""
BACKWARD = 2 / 3
"""Its share of a step."""


def time_work(each, link):
    return f"Exchange of {MEGABYTES} MB between two hosts, {each} worker{'s' * (each > 1)} on each, {link}"


def bytes_work(hosts, each):
    return f"On a host's link in a step, each way: {hosts} hosts, {each} worker{'s' * (each > 1)} on each"


class Costs(NamedTuple):
    """In milliseconds."""

    host_sum: float
    """For each megabyte of gradients."""
    meeting: float
    """For each worker."""
    links: dict
    """For each megabyte that a link carries each way."""
    overhead: float
    """What a link carries, over what it must."""

    @classmethod
    def of(cls, figures):
        meetings = [figures[f"A meeting with no gradients, {workers} workers"] for workers in (2, 8)]
        return cls(
            figures[f"Exchange of {MEGABYTES} MB through shared memory, {GPUS_ON_A_HOST} workers"] / MEGABYTES,
            max(meetings[1] - meetings[0], 0) / (8 - 2),
            {link: figures[time_work(1, link)] / MEGABYTES / figures[bytes_work(2, 1)] for link in LINKS},
            figures[bytes_work(8, 2)] / _least_carried(8),
        )

    def exchange(self, megabytes, gpus, link):
        carried = self.overhead * _least_carried(gpus // GPUS_ON_A_HOST)
        return megabytes * (self.host_sum + carried * self.links[link]) + gpus * self.meeting

    def speed_ups(self, megabytes, step, gpus, link):
        """Over one GPU: if the exchange follows backward, and if all but its meeting can overlap it."""
        exchange, meeting = self.exchange(megabytes, gpus, link), gpus * self.meeting
        waits = exchange, meeting + max(exchange - meeting - BACKWARD * step, 0)
        return [gpus * step / (step + wait) for wait in waits]


def _least_carried(hosts):
    return 2 * (hosts - 1) / hosts


def text(rows):
    try:
        costs = Costs.of({row["work"]: row["oarlock"] for row in rows})
    except KeyError:
        return '`make bench PARTS="hosts kvstore"` writes the estimate here, from its times.'
    models = " and ".join(f"{name} ({size} MB of gradients) in {step} ms" for name, (size, step) in MODELS.items())
    rates = " and ".join(f"{1 / cost:.2f} GB/s ({link})" for link, cost in costs.links.items())
    lines = [
        f"**This is an estimate, not a measurement.** It assumes hosts of {GPUS_ON_A_HOST} GPUs, a fixed batch on each "
        f"GPU, and that one GPU makes a step of {models}. An exchange is the total of three costs from this page's "
        "tables:",
        "",
        f"- a host's own sum, {costs.host_sum:.2f} ms for each MB of gradients;",
        f"- {costs.overhead:.2f} x 2 (H - 1) / H of the gradients over the link of each of H hosts, at the rates "
        f"between two hosts: {rates};",
        f"- the meeting, {costs.meeting:.2f} ms for each worker.",
        "",
        "The speed-up is over one GPU. Its lower end has no overlap, and its upper end hides all that fits of the "
        "first two costs behind backward, taken as two thirds of the step.",
        "",
        "| model | GPUs | " + " | ".join(f"exchange, {link} (ms) | speed-up" for link in LINKS) + " |",
        "|---|--:|" + "--:|--:|" * len(LINKS),
    ]
    for name, (megabytes, step) in MODELS.items():
        for gpus in GPUS:
            cells = [name, str(gpus)]
            for link in LINKS:
                low, high = costs.speed_ups(megabytes, step, gpus, link)
                cells += [f"{costs.exchange(megabytes, gpus, link):,.0f}", f"{low:.1f}x to {high:.1f}x"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
