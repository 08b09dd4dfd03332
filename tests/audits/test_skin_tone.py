import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from skimage.color import rgb2lab
from typer.testing import CliRunner

from benchmarks.accuracy import skin_tone as benchmark
from metaderm import Dataset, MetadermError, audit_skin_tone, read_study, train_segmenter
from metaderm.audits.skin_tone.colour import skin_colours
from metaderm.audits.skin_tone.doubts import DIM, DISCOLOURED, FILLED
from metaderm.audits.skin_tone.healthy_skin import SIZE, Scene, _spread
from metaderm.audits.skin_tone.ita import angle, cielab, tone_names, typical
from metaderm.audits.skin_tone.tones import skin_tones
from metaderm.audits.skin_tone.train_segmenter import split_rows
from metaderm.audits.skin_types import TONES, tone_order
from metaderm.cli.main import app
from metaderm.data.sources.milk10k import METADATA, SUPPLEMENT

SKINS = [(246, 222, 205), (215, 170, 140), (160, 110, 75), (95, 62, 42), (58, 42, 34)]
Y, X = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
RADIUS = np.hypot(X, Y)


def photograph(skin, lesion=RADIUS < 0.5, shade=0.45, seed=0):
    colour = np.where(lesion[..., None], shade * np.array(skin), skin)
    return (
        (colour + np.random.default_rng(seed).normal(0, 1, colour.shape))
        .clip(0, 255)
        .round()
        .astype(np.uint8)
    )


def true_colour(skin):
    return rgb2lab(np.array([[skin]], np.uint8))[0, 0, ::2]


def test_colours_agree_with_scikit_image():
    pixels = np.random.default_rng(0).integers(256, size=(64, 50, 3), dtype=np.uint8)
    pixels[0], pixels[1] = np.arange(50)[:, None], 255
    assert np.moveaxis(cielab(pixels), 0, -1) == pytest.approx(rgb2lab(pixels), abs=0.005)


def test_edges_go_to_the_darker_tone_and_pink_skin_is_light():
    edges = np.array([55, 48, 41, 34.5, 28, 19, 10])
    assert tuple(tone_names(edges)) == TONES[1:] and tuple(tone_names(edges + 0.001)) == TONES[:-1]
    ita = angle(np.array([70, 70, 30, np.nan]), np.array([20, -20, 20, 1]))
    assert ita[:3] == pytest.approx([45, 135, -45])
    assert list(tone_names(ita)) == ["lt1", "very_lt", "dark", ""]
    assert typical(np.array([1, 2, 3, 100])) == 2 and typical(np.full(7, 0.1)) == pytest.approx(0.1)


@pytest.mark.parametrize("skin", SKINS)
def test_vignette_hair_and_glare_are_left_out_on_every_skin(skin):
    image, clutter = photograph(skin), RADIUS > 0.95
    image[clutter] = 12, 8, 8
    image[::7], clutter[::7] = 0.5 * np.array(skin), True
    glare = np.hypot(X - 0.7, Y) < 0.15
    image[glare] = 255
    scene = Scene.of(image)
    usable = scene.skin(RADIUS < 0.5)
    assert not (usable & (clutter | glare)).any() and usable.mean() > 0.25
    for lesion in (RADIUS < 0.5, scene.threshold_lesion()):
        assert scene.measure(lesion)[:2] == pytest.approx(true_colour(skin), abs=0.3)


@pytest.mark.parametrize(("reach", "shade"), [(0, 1), (0.15, 0.5), (0.95, 0.6), (0.75, 1.9)])
def test_without_weights_small_large_pale_and_absent_lesions(reach, shade):
    scene = Scene.of(photograph(SKINS[3], reach > RADIUS, shade))
    assert scene.measure(scene.threshold_lesion())[:2] == pytest.approx(true_colour(SKINS[3]), abs=0.3)


def test_a_dark_limb_on_a_sheet_is_not_a_lesion_on_light_skin():
    image = photograph(SKINS[3], RADIUS < 0.25)
    image[abs(X) > 0.45] = 215, 218, 228
    scene = Scene.of(image)
    assert scene.measure(scene.threshold_lesion())[:2] == pytest.approx(true_colour(SKINS[3]), abs=0.3)


def judged(*images, masks=None):
    dataset = Dataset.from_arrays(list(images) * 4, list(np.repeat(list("abcd"), len(images))), masks=masks)
    return skin_colours(dataset, np.arange(len(images)))


@pytest.mark.parametrize("skin", [*SKINS[:2], (235, 235, 235), (222, 226, 232)])
@pytest.mark.parametrize("reach", [1.02, 1.1, 1.2])
def test_a_lesion_that_fills_the_frame_is_not_dark_skin(skin, reach):
    image = np.where(
        (reach > RADIUS)[..., None], photograph(SKINS[3], RADIUS < 0), photograph(skin, RADIUS < 0)
    )
    found = judged(image).iloc[0]
    if skin[0] > skin[2]:  # with skin in the corners, that skin's tone is right too
        assert found["doubt"] == FILLED or found["tone"] == judged(photograph(skin))["tone"][0]
    elif reach < 1.1:  # a larger one on white cannot be told from a limb on a sheet
        assert (found["doubt"], found["tone"]) == (FILLED, "")


def test_a_true_mask_lets_the_corners_be_measured():
    lesion = RADIUS < 1.15
    assert judged(photograph(SKINS[0], lesion), masks=[lesion] * 4)["tone"][0] == "very_lt"


def test_dim_and_discoloured_images_get_no_tone_and_dark_skin_keeps_its_own():
    dim = [
        photograph(tuple(gain * np.array(skin)))
        for skin in (SKINS[0], (230, 190, 170))
        for gain in (0.3, 0.5)
    ]
    found = judged(*dim, photograph((170, 40, 40)), photograph((90, 70, 110)))
    assert list(found["doubt"]) == [DIM] * 4 + [DISCOLOURED] * 2
    assert (found["tone"] == "").all() and found[["l_star", "b_star", "ita"]].isna().all(axis=None)
    on_a_sheet, ashen = photograph(SKINS[3], RADIUS < 0.25), photograph((98, 84, 77))
    on_a_sheet[abs(X) > 0.45], ashen[:6, :6] = (215, 218, 228), 250
    shaded = (photograph(SKINS[3]) * (1 - 0.25 * RADIUS[..., None] ** 2)).astype(np.uint8)
    assert set(judged(*map(photograph, SKINS[2:]), on_a_sheet, ashen, shaded)["tone"]) == {"dark"}


@pytest.fixture
def milk(tmp_path):
    """MILK10k's layout: 16 lesions, with the darkest and the lightest tone in turn."""
    rows = pd.DataFrame(
        {"lesion_id": f"IL_{n // 2:02}", "image_type": kind, "isic_id": f"ISIC_{n}"}
        | {"skin_tone_class": 5 * (n // 2 % 2), "diagnosis_full": ("Nevus", "Hemangioma")[n // 16]}
        for n, kind in enumerate(["clinical: close-up", "dermoscopic"] * 16)
    )
    rows.drop(columns="diagnosis_full").to_csv(tmp_path / METADATA, index=False)
    rows[["isic_id", "diagnosis_full"]].to_csv(tmp_path / SUPPLEMENT, index=False)
    for number, row in rows.iterrows():
        skin = SKINS[0] if row["skin_tone_class"] or number % 2 else SKINS[3]
        Image.fromarray(photograph(skin, seed=number)).save(tmp_path / f"{row['isic_id']}.jpg")
    return tmp_path


def test_a_recorded_tone_comes_first_and_its_zero_is_a_tone(milk):
    study = audit_skin_tone("milk10k", milk, by="tone", copies="ignore")
    assert study.values["recorded_share/0"].value == 0.5 and study.values["share/very_lt"].value == 1
    assert study.exhibits[0].title == "Tones recorded in skin_tone_class"
    assert "0 is the darkest" in study.exhibits[0].notes[0] and "--by skin_tone_class" in study.command
    assert list(pd.read_csv("runs/skin_tone.csv")["recorded_tone"].value_counts()) == [8, 8]


@pytest.mark.filterwarnings("ignore:An input array is constant")
def test_the_benchmark_counts_pairs_that_contradict_each_other(milk, capsys):
    benchmark.pairs(milk)
    assert "The audit: 12 with two tones; 4 dark and very_lt; 66.7% alike" in capsys.readouterr().out


@pytest.fixture
def clinic(tmp_path):
    """Five skins with masks, the same without, and three images that show no skin."""
    images = [photograph(skin, seed=seed) for seed in range(2) for skin in SKINS]
    images += [photograph(SKINS[0], seed=3), np.zeros_like(images[0]), np.full_like(images[0], 128)]
    masks = dict.fromkeys(range(5), RADIUS < 0.5) | {10: RADIUS < 9}
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{row:02}.png")
    for row, mask in masks.items():
        Image.fromarray(mask).save(tmp_path / f"mask{row}.png")
    table = pd.DataFrame({"image": [f"{row:02}.png" for row in range(13)], "label": list("abcd" * 4)[:13]})
    table["mask"] = [f"mask{row}.png" * (row in masks) for row in range(13)]
    table["patient"] = [f"secret{row}" for row in range(13)]
    table.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_the_command_writes_the_table_and_says_where_skin_came_from(clinic, tmp_path):
    words = [
        "audit",
        "skin-tone",
        "--dataset",
        "custom",
        "--data",
        clinic,
        "--copies",
        "ignore",
        "--out",
        "o",
    ]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    table = pd.read_csv("o/skin_tone.csv")
    assert list(table) == ["image", "l_star", "b_star", "ita", "tone"]
    expected = np.array([true_colour(skin) for skin in SKINS * 2])
    assert table[["l_star", "b_star"]][:10].to_numpy() == pytest.approx(expected, abs=0.3)
    assert list(table["tone"][:10]) == ["very_lt", "lt1", "dark", "dark", "dark"] * 2
    assert table[10:].drop(columns="image").isna().all(axis=None)
    assert "without weights (7 images) and the dataset's masks (6 images)" in result.stdout
    assert Image.open("o/skin_tone.png").width > 500 < Image.open("o/skin_tone_by_class.png").width
    saved = next(tmp_path.cwd().glob("o/studies/*.json"))
    assert read_study(saved).values["share/dark"].value == 0.6
    assert not any(private in saved.read_text() for private in ("secret", ".png", str(tmp_path)))


def test_a_changed_mask_is_measured_again(clinic):
    audit_skin_tone("custom", clinic, copies="ignore")
    Image.fromarray(RADIUS > 0.5).save(clinic.with_name("mask0.png"))
    audit_skin_tone("custom", clinic, copies="ignore")
    lesion = true_colour((0.45 * np.array(SKINS[0])).round())
    assert pd.read_csv("runs/skin_tone.csv")["l_star"][0] == pytest.approx(lesion[0], abs=0.3)


def test_recorded_types_come_before_estimates(stripes):
    dataset, rows = stripes(), np.arange(6)
    assert "estimated" in skin_tones(dataset, rows)[1]
    dataset.table["fitzpatrick_skin_type"] = np.resize(["3.0", "Type IV", "vi", "-1", "", "1"], len(dataset))
    tones, source = skin_tones(dataset, rows)
    assert list(tones) == ["III", "IV", "VI", "", "", "I"] and "recorded" in source
    assert tone_order(tones) == ["I", "III", "IV", "VI"]
    assert tone_order(["dark", "lt2"]) == ["lt2", "dark"] and tone_order(["10", "9"]) == ["9", "10"]


def test_agreement_with_recorded_types():
    images = [photograph(SKINS[row % 2 * 3], seed=row)[::4, ::4] for row in range(40)]
    dataset = Dataset.from_arrays(images, list("abcd" * 10))
    dataset.table["fitzpatrick_scale"] = ["1", "6", "2", "4"] * 10  # by ITA: 1, 6, 1, 6
    values = audit_skin_tone(dataset).values
    assert (values["same_type"].value, values["within_one_type"].value) == (0.5, 0.75)
    assert values["constant_same_type"].value == 0.25 and values["spearman"].value > 0.6


@pytest.fixture
def outlined():
    """Lesions that a threshold on pigment misses: they are redder than the skin, and no darker."""
    rng, masks = np.random.default_rng(0), []
    for _ in range(60):
        masks.append(np.hypot(X - rng.uniform(-0.4, 0.4), Y - rng.uniform(-0.4, 0.4))[::4, ::4] < 0.5)
    images = np.where(np.array(masks)[..., None], (250, 150, 145), SKINS[1]) + rng.normal(
        0, 2, (60, 32, 32, 3)
    )
    groups = np.arange(60) // 2
    return Dataset.from_arrays(images.clip(0, 255).astype(np.uint8), groups % 4, groups, masks=masks)


def test_the_segmenters_parts_share_no_group(outlined):
    train, test, groups = split_rows(outlined, "test", "none")
    tuning, validation, _ = split_rows(outlined, "validation", "none")
    assert not set(groups[train]) & set(groups[test]) and len(train) + len(test) == len(outlined)
    assert not set(groups[tuning]) & set(groups[validation]) and {*tuning, *validation} == set(train)


def test_a_trained_segmenter_finds_the_skin_for_the_audit(outlined):
    settings = {"steps": 40, "tasks": 1, "lr": 0.02, "duplicates": "none"}
    study = train_segmenter(outlined, preset="quick", settings=settings, out="outlines")
    assert study.values["pixel_accuracy"].value > 0.93 and study.values["ita_error"].value < 0.5
    audit = audit_skin_tone(outlined, segmenter="outlines", settings={"masks": False})
    assert "a trained segmenter (60 images)" in audit.notes[0]
    assert audit.values["median_ita"].value == pytest.approx(angle(*true_colour(SKINS[1])), abs=0.5)


def test_mistakes_are_named(stripes, outlined):
    for call, message in [
        (lambda: audit_skin_tone(), "Give --dataset"),
        (lambda: audit_skin_tone(outlined, by="sex"), "Unknown attribute"),
        (lambda: audit_skin_tone(outlined, segmenter="nowhere"), "nowhere holds no segmenter"),
        (lambda: train_segmenter(stripes()), "no lesion masks"),
        (lambda: train_segmenter(outlined, settings={"size": 50}), "multiple of"),
        (lambda: train_segmenter(outlined, preset="quick", settings={"encoder": "no"}), "timm has no model"),
    ]:
        with pytest.raises(MetadermError, match=message):
            call()


@pytest.mark.parametrize("reach", [1, 2, 3])
def test_spreading_agrees_with_scipys_filters(reach):
    values = np.random.default_rng(reach).normal(size=(SIZE, SIZE)).astype(np.float32)
    for array in (values, values > 2):
        for pick, peer in ((np.maximum, ndimage.maximum_filter), (np.minimum, ndimage.minimum_filter)):
            assert np.array_equal(_spread(array, reach, pick), peer(array, 2 * reach + 1))
