"""A folder of JPEGs like ImageNet's, two ways to feed a model from it, and the ceiling."""

import concurrent.futures
import io
import time
import warnings

import numpy as np
from corpus import make_cached
from PIL import Image
from readers import synchronize

import pager

BATCH_ROWS, SIZE, CLASSES = 256, 224, 100
DISTINCT = 256  # pictures, of which all files are copies


def jpeg(seed):
    """About 500 x 375 and 80 kB, with detail at every scale."""
    random = np.random.default_rng(seed)
    size = (500, int(random.integers(333, 418)))[:: -1 if seed % 4 == 0 else 1]
    pixels = 128.0
    for scale, strength, colours in ((60, 45, 3), (12, 20, 3), (4, 14, 1), (1, 9, 1)):
        shape = size[1] // scale + 1, size[0] // scale + 1
        noise = random.standard_normal((colours, *shape), np.float32) * strength
        pixels = pixels + np.dstack([Image.fromarray(each).resize(size) for each in noise])
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


class Photos:
    def __init__(self, folder, count):
        self.files = [jpeg(seed) for seed in range(DISTINCT)]
        self.folder, self.mean_bytes = folder / "photos", np.mean(list(map(len, self.files)))
        for label in range(CLASSES):
            (self.folder / f"{label:03}").mkdir(parents=True)
        for number in range(count):
            name = f"{number % CLASSES:03}/{number:06}.jpg"
            (self.folder / name).write_bytes(self.files[number % DISTINCT])
        pager.convert(self.folder, folder / "photos.pager", format="images")
        self.ds = pager.open(make_cached(folder / "photos.pager")).select(["image", "label"])

    def loader(self, **options):
        """Its pass never ends, and nor do those of the peers."""
        decode = {"image": pager.Images(SIZE, crop="random", flip=True)}
        usual = {"shuffle": True, "steps": 10**9, "framework": "torch", "decode": decode}
        return pager.Loader(self.ds, BATCH_ROWS, **usual | options)

    def data_loader(self, workers, pin):
        """It gives uint8 too, which spares it the conversion of `ToTensor`. It never ends."""
        import torch
        from torchvision import datasets, transforms

        steps = transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()
        folder = datasets.ImageFolder(
            self.folder, transforms.Compose([*steps, transforms.PILToTensor()])
        )
        with warnings.catch_warnings(action="ignore"):  # of more workers than cores
            return torch.utils.data.DataLoader(
                folder,
                BATCH_ROWS,
                sampler=torch.utils.data.RandomSampler(folder, num_samples=10**9),
                num_workers=workers,
                pin_memory=pin,
                timeout=60,
            )


def decoding_alone(files):
    """nvImageCodec's own Python, with the best of some counts of decoders and threads."""
    from nvidia import nvimgcodec

    def speed(decoders, threads):
        def run(decoder, streams, count):
            images = decoder.decode(streams)
            for _ in range(count):
                images = decoder.decode(streams, images=images)
            assert None not in images

        each = [nvimgcodec.Decoder(max_num_cpu_threads=threads) for _ in range(decoders)]
        streams = [list(map(nvimgcodec.CodeStream, files)) for _ in each]
        with concurrent.futures.ThreadPoolExecutor(decoders) as pool:
            for count in (3, 60 // decoders - 1):
                began = time.perf_counter()
                list(pool.map(run, each, streams, [count] * decoders))
                synchronize(on_gpu=True)
        return 60 * len(files) / (time.perf_counter() - began)

    return max((speed(*setting), setting) for setting in [(1, 4), (2, 2)])
