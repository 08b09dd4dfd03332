"""A seeded, long-tailed set of drawn lesions. Classes differ in structure more than in colour."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metaderm.data.options import DataOptions
from metaderm.data.source import LESION, Source
from metaderm.data.sources.arrays import array_table
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import cached_rows

REVISION = 3
SIZE = 64
_Y, _X = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j].astype(np.float32)


@dataclass(frozen=True)
class Kind:
    """A class of lesion. Tail classes recombine the traits of head classes, so that training transfers."""

    lesions: int
    redness: float  # 0 is brown, 1 is red
    stripes: bool = False
    dots: bool = False
    rim: bool = False  # a dark edge round a pale centre
    lobes: bool = False
    blur: bool = False


HEAD = {
    "plain": Kind(130, 0.35),
    "striped": Kind(90, 0.55, stripes=True),
    "dotted": Kind(70, 0.40, dots=True),
    "ringed": Kind(60, 0.60, rim=True),
    "lobed": Kind(50, 0.45, lobes=True),
    "hazy": Kind(45, 0.65, blur=True),
    "dotted-striped": Kind(40, 0.50, stripes=True, dots=True),
    "hazy-lobed": Kind(36, 0.30, lobes=True, blur=True),
}
TAIL = {
    "dotted-ringed": Kind(30, 0.62, dots=True, rim=True),
    "striped-lobed": Kind(28, 0.25, stripes=True, lobes=True),
    "hazy-dotted": Kind(26, 0.38, dots=True, blur=True),
    "ringed-lobed": Kind(24, 0.50, rim=True, lobes=True),
    "hazy-striped": Kind(22, 0.75, stripes=True, blur=True),
}


def read(place: Path, options: DataOptions) -> Source:
    kinds = HEAD | TAIL
    lesions = [label for label, kind in kinds.items() for _ in range(kind.lesions)]
    shots = [(lesion, shot) for lesion in range(len(lesions)) for shot in range(1 + lesion % 2)]

    def draw(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield rows, np.stack([_photograph(kinds[lesions[shots[row][0]]], *shots[row]) for row in rows])

    folder = cache_path("pixels", f"demo-{content_key(REVISION, kinds)}")
    drawn = cached_rows(folder, [f"{lesion}-{shot}" for lesion, shot in shots], draw)[:]
    table = array_table(drawn[..., :3], [lesions[lesion] for lesion, _ in shots], drawn[..., 3], "demo-")
    table["group"] = [f"lesion-{lesion:04d}" for lesion, _ in shots]
    rule = f"the {len(HEAD)} largest classes are the head and the {len(TAIL)} smallest the tail"
    return Source(
        "demo",
        table.assign(**{LESION: table["group"]}),
        head=tuple(HEAD),
        tail=tuple(TAIL),
        split_rule=rule,
        revision=REVISION,
        caveats=("synthetic",),
    )


def _photograph(kind: Kind, lesion: int, shot: int) -> np.ndarray:
    """RGB and the mask, uint8 [SIZE, SIZE, 4]. Shots of one lesion differ in pose, light and noise."""
    body, camera = np.random.default_rng([lesion]), np.random.default_rng([lesion, shot + 1])
    turn, zoom, shift = camera.uniform(0, 2 * np.pi), camera.uniform(0.9, 1.1), camera.uniform(-0.12, 0.12, 2)
    points = ((_X - shift[0]) + 1j * (_Y - shift[1])) * np.exp(1j * turn) / zoom
    points = (points.real * body.uniform(0.85, 1.15) + 1j * points.imag).astype(np.complex64)

    def strength(trait: bool) -> float:
        # The ranges overlap: some lesions barely show their class's trait, and others show a foreign one.
        return body.uniform(0.15, 0.9) if trait else body.uniform(0, 0.38)

    angle = np.angle(points)
    outline = 1 + 0.3 * strength(kind.lobes) * np.sin(int(body.integers(4, 7)) * angle)
    outline += 0.08 * np.sin(2 * angle + body.uniform(0, 6))
    depth = np.abs(points) / (body.uniform(0.5, 0.68) * outline)  # 1 on the border
    cover = 0.5 - 0.5 * np.tanh((depth - 1) / (0.03 + 0.4 * strength(kind.blur)))

    waves = np.sin(body.uniform(17, 23) * points.real + 1.2 * np.sin(4 * points.imag + body.uniform(0, 6)))
    spots = (np.sqrt(body.uniform(0, 0.36, 14)) * np.exp(2j * np.pi * body.random(14))).astype(np.complex64)
    dots = np.exp(-((np.abs(points - spots[:, None, None]).min(0) / 0.075) ** 2))
    pigment = 1 + 0.45 * strength(kind.stripes) * waves + 1.3 * strength(kind.dots) * (dots - 0.15)
    pigment += strength(kind.rim) * (np.clip(depth, 0, 1) ** 2 - 0.5) * 1.5

    redness = np.clip(kind.redness + body.normal(0, 0.17), 0, 1)
    absorbed = (1 - redness) * np.array([0.62, 0.74, 0.80]) + redness * np.array([0.22, 0.80, 0.62])
    skin = np.array([228, 184, 162]) * body.uniform(0.92, 1.04) * camera.normal(1, 0.012, 3)
    light = 1 + camera.normal(0, 0.04) * _X + camera.normal(0, 0.04) * _Y
    colour = (
        skin * light[..., None] * np.exp(-(cover * pigment * body.uniform(0.8, 1.2))[..., None] * absorbed)
    )
    colour += 4 * camera.standard_normal(colour.shape, dtype=np.float32)
    return np.dstack([colour.clip(0, 255).round(), 255 * (depth < 1)]).astype(np.uint8)
