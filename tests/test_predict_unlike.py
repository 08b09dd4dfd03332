import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist

from metaderm import Classifier, MetadermError, load_dataset
from metaderm.data.images.plain_frames import plain_frames
from metaderm.predict.unlike import FIXED_THRESHOLD, Reference, nearest_distances


def test_left_out_distances_skip_their_group_and_copies():
    points = np.random.default_rng(0).normal(size=(13, 5))
    points[12] = points[0]
    distances, groups = cdist(points, points, "cosine"), np.append(np.arange(12) // 3, 0)
    expected = [distances[first][groups != groups[first]].min() for first in range(0, 12, 3)]
    reference = Reference(torch.tensor(points), np.arange(13) // 3, {})
    np.testing.assert_allclose(reference.left_out_distances, expected)


@pytest.mark.parametrize("count", [20, 33, 100])
def test_five_percent_of_new_groups_are_flagged(count):
    torch.manual_seed(count)
    rates = []
    for _ in range(150):
        lesions = 1 + torch.randn(count + 50, 1, 16) + 0.05 * torch.randn(count + 50, 2, 16)
        reference = Reference(lesions[:count].flatten(0, 1), np.arange(count).repeat(2), {})
        rates.append(nearest_distances(lesions[count:, 0], reference.embeddings) > reference.threshold)
    assert np.mean(rates) == pytest.approx(0.05, abs=0.015)


def test_fewer_than_twenty_groups_get_the_fixed_threshold():
    points = torch.randn(38, 8)
    assert Reference(points, np.arange(38) // 2, {}).threshold == FIXED_THRESHOLD
    assert Reference(points, np.arange(38) % 20, {}).threshold != FIXED_THRESHOLD


def test_noise_and_uneven_light_do_not_hide_a_blank_frame():
    lit = np.linspace(0.7, 1, 64)[:, None] * [224, 172, 150] + np.random.default_rng(0).normal(
        0, 4, (64, 64, 3)
    )
    spotted = lit.copy()
    spotted[28:36, 28:36] *= 0.7
    found = plain_frames(np.stack([lit, spotted, 0.3 * spotted, spotted[..., ::-1]]).astype(np.uint8))
    assert found["blank"][:2].tolist() == [True, False]
    assert found["no skin colour"].tolist() == [False, False, False, True]


def test_frames_without_skin_are_flagged_by_any_model_and_file(run, metaderm):
    run()
    demo = load_dataset("demo")
    table = demo.table[demo.table["label"].isin(["plain", "striped"])].groupby("label").head(24)
    for row, pixels in zip(table.index, demo.pixels(64, table.index.to_numpy())[:], strict=True):
        Image.fromarray(pixels).save(f"{row}.png")
    files = [f"{row}.png" for row in table.index]
    pd.DataFrame({"image": files, "label": table["label"], "lesion_id": table["group"]}).to_csv(
        "support.csv", index=False
    )
    Image.open(files[0]).convert("L").save("grey.png")
    Image.new("RGB", (50, 40), (224, 172, 150)).save("blank.png")
    queries = [files[0], "grey.png", "blank.png"]
    words = "predict", "--model", "runs", "--support", "support.csv", *queries
    found = json.loads(metaderm(*words, "--json", "--save", "new.safetensors"))
    assert [answer["reason"] for answer in found] == ["", "no skin colour", "blank"]
    assert [answer["unlike"] for answer in found] == [False, True, True]
    assert metaderm(*words).count("UNLIKE") == 2

    grouped = Classifier("runs").fit(files, list(table["label"]), list(table["group"])).classify(queries)
    saved = Classifier.load("new.safetensors").classify(queries)
    assert found[0]["threshold"] == grouped[0].threshold == saved[0].threshold != FIXED_THRESHOLD
    assert b"lesion-0" not in Path("new.safetensors").read_bytes()

    one_shot = Classifier("runs").fit([files[1], files[-1]], ["a", "b"])
    assert [answer.unlike for answer in one_shot.classify(queries[1:])] == [True, True]
    assert one_shot.classify(files[0], max_distance=0)[0].reason == "far"
    grey_support = Classifier("runs").fit(["grey.png", files[-1]], ["a", "b"])
    assert not grey_support.classify("grey.png")[0].unlike


def test_bad_images_are_all_named_and_skipped_only_on_request(run, stripes, capsys):
    run(dataset := stripes())
    classifier = Classifier("runs").fit_pixels(dataset.pixels(16)[:28], list(dataset.table["label"][:28]))
    Path("new").mkdir()
    for number in range(300):
        Image.fromarray(dataset.pixels(16)[0]).save(f"new/{number:03}.png")
    for name in ("000", "299"):
        Path(f"new/{name}.png").write_bytes(b"")
    with pytest.raises(MetadermError, match=r"(?s)000\.png.*299\.png.*--skip-bad-images"):
        classifier.classify("new")
    found = classifier.classify("new", skip_bad_images=True)
    assert [Path(answer.image).stem for answer in found] == [f"{number:03}" for number in range(1, 299)]
    assert "299.png" in capsys.readouterr().err
