"""How closely each loader's embeddings agree with its library's own example, on real weights.

    hf download timm/ViT-B-16-SigLIP --local-dir ViT-B-16-SigLIP
    python benchmarks/accuracy/loaders.py DATA/isic2018

Prints the lowest cosine over a few photos: on their central squares at the model's size, and on the photos as
they are, which we squeeze and a library may crop or resample in another way.
"""

import argparse

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageOps

import metaderm
from metaderm.backbones.embed import embed_dataset, text_embeddings
from metaderm.backbones.resolve import resolve_backbone
from metaderm.data.folders import image_files
from metaderm.reports.tables import aligned

TEXTS = ["a photo of melanoma.", "Bowen's disease"]
SIGLIP = "google/siglip-base-patch16-224"
PAIRS = [
    f"siglip={SIGLIP}",
    f"hf:{SIGLIP}={SIGLIP}",
    "hf:facebook/dinov2-small=facebook/dinov2-small",
    "open_clip:ViT-B-16-SigLIP=local-dir:ViT-B-16-SigLIP",
]


def with_transformers(name, pictures):
    model, processor = (
        kind.from_pretrained(name) for kind in (transformers.AutoModel, transformers.AutoProcessor)
    )
    if not hasattr(model, "get_text_features"):
        return model(**processor(images=pictures, return_tensors="pt")).pooler_output, None
    output = model(**processor(text=TEXTS, images=pictures, padding="max_length", return_tensors="pt"))
    return output.image_embeds, output.text_embeds


def with_open_clip(name, pictures):
    model, preprocess = open_clip.create_model_from_pretrained(name)
    images = model.eval().encode_image(torch.stack(list(map(preprocess, pictures))))
    return images, model.encode_text(open_clip.get_tokenizer(name)(TEXTS))


def lowest_cosine(ours, theirs) -> str:
    return f"{F.cosine_similarity(torch.as_tensor(ours), theirs).min():.4f}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="BACKBONE=LIBRARY'S NAME")
    arguments = parser.parse_args()
    files = [file for file in image_files([arguments.folder]) if file.suffix == ".jpg"][:4]
    photos, rows = [Image.open(file).convert("RGB") for file in files], [["", "squares", "photos", "texts"]]
    for choice, name in (pair.split("=") for pair in arguments.pairs):
        backbone = resolve_backbone(choice).backbone
        pictures = [ImageOps.fit(photo, (backbone.size, backbone.size)) for photo in photos] + photos
        images, texts = (with_open_clip if choice.startswith("open_clip") else with_transformers)(
            name, pictures
        )
        cells = []
        for chosen, expected in zip((pictures[: len(photos)], photos), images.chunk(2), strict=True):
            dataset = metaderm.Dataset.from_arrays([np.asarray(one) for one in chosen], range(len(chosen)))
            cells.append(lowest_cosine(embed_dataset(dataset, choice), expected))
        rows.append(
            [choice, *cells, "" if texts is None else lowest_cosine(text_embeddings(backbone, TEXTS), texts)]
        )
    print(aligned(rows))


if __name__ == "__main__":
    main()
