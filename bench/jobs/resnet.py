"""ResNet-18 in bfloat16 from JPEGs, with ImageNet's usual crops, flips and batches of 256."""

import itertools

import pytest
import torch
from photos import BATCH_ROWS, CLASSES, SIZE, Photos, decoding_alone

from . import feeds
from .job import Job, descend, mixed_precision


def training_step(device):
    torchvision = pytest.importorskip("torchvision")
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18(num_classes=CLASSES)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)

    def step(batch):
        x = batch["image"].to(torch.bfloat16, memory_format=torch.channels_last)
        with mixed_precision(device):
            logits = model(x.sub_(128).div_(64))
            loss = torch.nn.functional.cross_entropy(logits, batch["label"].long())
        return descend(optimizer, loss)

    return step


class ResNet(Job):
    name = "ResNet-18 from JPEGs"

    def __init__(self, folder, device):
        self.device, self._step = device, training_step(device)
        self.photos = Photos(folder, (50 if device.type == "cuda" else 4) * BATCH_ROWS)
        self.reader, self.step_bytes = self.photos.loader(), BATCH_ROWS * self.photos.mean_bytes
        with self.photos.loader() as loader:
            self.ready = list(itertools.islice(loader, 4))

    def step(self, batch):
        if self.device.type == "cpu":  # where a whole step would take many seconds
            batch = {"image": batch["image"][:4, :, ::8, ::8], "label": batch["label"][:4]}
        return self._step(batch)

    def check(self, batches):
        """tests/images compares the pixels. Here no row may be blank, and no batch come twice."""
        sums = []
        for batch in batches:
            assert batch["image"].shape == (BATCH_ROWS, 3, SIZE, SIZE)
            sample = batch["image"][:, :, ::8, ::8].flatten(1).double()
            assert (sample.std(1) > 10).all()
            sums.append(float(sample.square().sum()))
        assert len(set(sums)) == len(sums)

    def with_pager(self):
        return feeds.endless(self.reader)

    def on_device(self):
        return feeds.endless(self.ready)

    def limits(self):
        if self.device.type == "cpu":
            return {}
        return {"the decoder": decoding_alone(self.photos.files)[0] / BATCH_ROWS}

    def peers(self):
        ways = {"ImageFolder in a DataLoader with 4 workers": self.from_workers}
        if self.device.type == "cuda":
            ways["torchvision's decode_jpeg and crops on the GPU"] = self.decoded_by_torchvision
        return ways

    def from_workers(self):
        loader = self.photos.data_loader(4, pin=self.device.type == "cuda")
        batches = ({"image": image, "label": label} for image, label in loader)
        return feeds.on_side_stream(batches, self.device)

    def decoded_by_torchvision(self):
        """The files are in RAM already, and the crops have been drawn in advance."""
        from torchvision import io, transforms
        from torchvision.transforms.v2.functional import resized_crop

        files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in self.photos.files]
        draw, shapes = transforms.RandomResizedCrop.get_params, map(io.decode_jpeg, files)
        crops = [draw(picture, (0.08, 1), (3 / 4, 4 / 3)) for picture in shapes]

        def batches():
            while True:
                rows = torch.randint(len(files), (BATCH_ROWS,))
                whole = io.decode_jpeg([files[row] for row in rows.tolist()], device=self.device)
                pairs = zip(whole, rows.tolist(), strict=True)
                image = torch.stack([resized_crop(x, *crops[row], [SIZE] * 2) for x, row in pairs])
                flips = torch.rand(BATCH_ROWS, 1, 1, 1, device=self.device) < 0.5
                yield {"image": torch.where(flips, image.flip(3), image), "label": rows % CLASSES}

        return feeds.on_side_stream(batches(), self.device)
