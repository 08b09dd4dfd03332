"""The datasets by name, and how to get each. Imports nothing heavy."""

import os
from pathlib import Path

from platformdirs import user_data_path

DATASETS = {
    "demo": "Synthetic lesion-like images; needs no download",
    "isic2018": "ISIC 2018 Task 3 (HAM10000): 10,015 dermoscopic images, 4 head and 3 tail classes",
    "milk10k": "MILK10k: 5,240 lesions, dermoscopic and clinical, 12 head, 6 validation and 10 tail classes",
    "derm7pt": "Derm7pt: 1,011 cases, clinical and dermoscopic, 13 head and 5 tail classes",
    "sd198": "SD-198: 6,584 clinical images, 20 head and 70 tail classes",
    "fitzpatrick17k": "Fitzpatrick17k: up to 16,577 clinical images of 114 labels, with skin types",
    "pad-ufes-20": "PAD-UFES-20: 2,298 phone images of 1,373 patients, 6 classes",
    "medmnist": "Any 2D single-label file in MedMNIST's .npz layout",
    "custom": "Your own images: class folders, or tables of images and labels",
}

_STEPS = {
    "isic2018": "Run `metaderm data fetch --dataset isic2018`, or unpack Kaggle's or Dataverse's HAM10000 "
    "(HAM10000_metadata.csv and its two image folders) into {folder}.",
    "milk10k": "Run `metaderm data fetch --dataset milk10k`, or put the ISIC Archive's MILK10k training "
    "tables and the unpacked MILK10k_Training_Input into {folder}.",
    "derm7pt": "Register at https://derm.cs.sfu.ca/Download.html, download release_v0.zip, and unpack it "
    "into {folder}, so that release_v0/meta/meta.csv is there.",
    "sd198": "Get SD-198 from its authors at http://xiaopingwu.cn/assets/projects/sd-198/ and unpack it "
    "into {folder}, so that sd-198/images/CLASS/*.jpg is there.",
    "fitzpatrick17k": "Get fitzpatrick17k.csv, and the way to ask for the images, at "
    "https://github.com/mattgroh/fitzpatrick17k. Put the table and the images, each named by its md5hash, "
    "into {folder}.",
    "pad-ufes-20": "Download it from https://data.mendeley.com/datasets/zr7vgbcyr2/1 and unpack metadata.csv "
    "and the three image archives into {folder}.",
    "medmnist": "Download a 2D .npz file, such as dermamnist.npz, from https://medmnist.com into {folder}.",
    "custom": "Put one folder of images for each class, or a table of images and labels, into {folder}.",
}


def default_folder(name: str) -> Path:
    """Where a dataset is when `--data` does not say."""
    return Path(os.environ.get("METADERM_DATA") or user_data_path("metaderm")).expanduser() / name


def how_to_get(name: str, folder: Path) -> str:
    return f"{_STEPS[name].format(folder=folder)} If it is elsewhere, name the place with --data."
