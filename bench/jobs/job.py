"""What a job consists of, and what several jobs need for their data and their checks."""

import abc

import torch
from corpus import make_cached

import pager


class Job(abc.ABC):
    """`Job(folder, device)` makes the data and the model. On the CPU both are tiny.

    A *feed* is a function without arguments that returns an endless generator of batches on the
    device. All feeds of a job give batches that `step` and `check` take.
    """

    name: str
    reader: pager.Loader | pager.Lookup  # whose stats are recorded, and which is closed at the end
    step_bytes: float  # that have to cross the link for one step
    epoch_steps = 0  # stays 0 if an epoch is too long to warm up with, or to check

    @abc.abstractmethod
    def step(self, batch):
        """Train on a batch, and return the loss without waiting for the device."""

    @abc.abstractmethod
    def check(self, batches):
        """Assert that these batches are right. They start an epoch, and do not go beyond it."""

    @abc.abstractmethod
    def with_pager(self):
        """The feed that reads with gpu-pager at its default settings."""

    @abc.abstractmethod
    def on_device(self):
        """The feed whose data is on the device already."""

    @abc.abstractmethod
    def peers(self):
        """Return other feeds by name. A name says so if its shuffle or packing is weaker."""

    def variants(self):
        """Return other ways to use gpu-pager, as feeds by name. No verdict depends on them."""
        return {}

    def limits(self):
        """Return the steps per second that anything but the link allows, by its name."""
        return {}


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def mixed_precision(device):
    return torch.autocast(device.type, torch.bfloat16)


def cached_dataset(path, data, **options):
    pager.write(path, data, **options)
    return pager.open(make_cached(path))


def row_digests(matrix):
    """Return a number for each row, which depends on all its bytes and on their places."""
    words = matrix.view(torch.int32).long()
    return (scrambled(words + (torch.arange(words.shape[1], device=words.device) << 32))).sum(1)


def scrambled(numbers):
    numbers = numbers * 0x2545F4914F6CDD1D
    return (numbers ^ (numbers >> 29)) * 0x2545F4914F6CDD1D


def check_rows(digests_of, batches, all_batches):
    """Assert that each row of `batches` is one of `all_batches`, and that none comes twice."""
    got, stored = (torch.cat(list(map(digests_of, each))) for each in (batches, all_batches))
    assert torch.isin(got, stored).all(), "a row is not one of the data's"
    assert len(got.unique()) == len(got), "a row came twice"
