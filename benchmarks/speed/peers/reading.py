"""The jobs that learn nothing: decoding, embedding with pretrained networks, and scoring."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.speed.peers.work import Sides, timed
from metaderm import load_dataset
from metaderm.backbones.base import Lookup
from metaderm.backbones.embed import embeddings
from metaderm.backbones.encoder import Encoder
from metaderm.learners.method import resolve_method
from metaderm.learners.protonet import ProtoNet
from metaderm.progress import note
from metaderm.store.cache import cache_root, clear_cache

# 600x450 files then have about 250 kB, as ISIC's originals do. Entropy decoding grows with those bytes.
JPEG = {600: {"quality": 97, "subsampling": 0}, 1640: {"quality": 90}}
LEAST_COSINE = 0.99  # the two sides resize with slightly different filters
# easyfsl passes an argument that torch has dropped.
torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None


def score(work):
    """10,000 2-way 5-shot episodes of 512 random features. easyfsl gives only their accuracy."""
    dataset, count, rows, rng = work.dataset, work.sized(10_000), work.fold.test, np.random.default_rng(0)
    labels = dataset.table["label"].factorize()[0]
    means = rng.normal(size=(labels.max() + 1, 512))[labels] / 7
    features = ((rng.normal(size=means.shape) + means) / 16).astype(np.float32)

    @dataclass(frozen=True)
    class Given(Lookup):
        def lookup(self, dataset, rows):
            return features[rows]

    ours = ProtoNet().build(Encoder(Given(), nn.Identity()), 512).eval()
    theirs = FeaturesDataset(labels[rows].tolist(), torch.as_tensor(features[rows]), list(dataset.classes))

    def easyfsl(_):
        sampler = TaskSampler(theirs, n_way=2, n_shot=5, n_query=15, n_tasks=count)
        loader = DataLoader(theirs, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
        return [evaluate(PrototypicalNetworks(), loader, device="cpu", use_tqdm=False)]

    return Sides(timed(lambda _: work.accuracies(ours, count, shots=[5])), timed(easyfsl))


def _pixels(size):
    return v2.Compose([v2.Resize((size, size)), v2.PILToTensor()])


def _read_batch(size, files):
    return torch.stack([_pixels(size)(Image.open(file).convert("RGB")) for file in files])


def decode(width, height, count, work):
    """JPEGs of this size, made from the dataset's images with grain added for a camera's detail."""
    root, rng = Path(tempfile.mkdtemp(dir=cache_root())), np.random.default_rng(0)
    grain = rng.integers(-7, 8, (height, width, 3))
    for number, name in enumerate(work.dataset.table["image"][: work.sized(count)]):
        pixels = np.asarray(
            Image.open(next(Path(work.folder).glob(name))).resize((width, height), Image.BICUBIC)
        )
        (root / str(number % 4)).mkdir(exist_ok=True)
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(
            root / str(number % 4) / f"{number}.jpg", **JPEG[width]
        )

    def ours(_):
        clear_cache()
        load_dataset("custom", root, copies="ignore").pixels(64)[:]

    def theirs(_):
        torch.cat([batch for batch, _ in DataLoader(ImageFolder(root, _pixels(64)), 32, num_workers=2)])

    return Sides(timed(ours), timed(theirs))


def pretrained(int8, count, work):
    """From files to `best`'s embeddings: the same networks, views and readout. The peer's are in float32."""
    method = resolve_method("best", "timm:test_convnext" if work.tiny else None, layers=[{"int8": int8}])
    backbone, dataset, count, found = method.backbone, work.dataset, work.sized(count), {}
    encoder = Encoder(backbone, backbone.skeleton()).eval() if work.tiny else method.encoder()
    networks = Encoder(backbone, backbone.skeleton()).eval()
    networks.load_state_dict(encoder.state_dict())

    def rows_of(seed):
        return work.fold.train[(2 * seed + int8) * count :][:count]  # each round has new files

    def ours(seed):
        found[seed] = embeddings(encoder, dataset, rows_of(seed))

    @torch.inference_mode()
    def theirs(seed):
        files = [dataset.pictures.origins[row] for row in rows_of(seed)]
        loader = DataLoader(files, 32, num_workers=2, collate_fn=partial(_read_batch, backbone.size))
        similarity = torch.cosine_similarity(
            torch.cat([networks(batch / 255) for batch in loader]), found[seed]
        )
        note(f"The least cosine between the two sides' embeddings is {similarity.min():.6f}.")
        if similarity.min() < LEAST_COSINE:
            raise SystemExit("metaderm and timm disagree on the embeddings.")

    embeddings(encoder, dataset, work.fold.test[:1])  # the first pass of each side sets it up
    with torch.inference_mode():
        networks(encoder.grey())
    return Sides(timed(ours), timed(theirs), count * encoder.cost()[1])
