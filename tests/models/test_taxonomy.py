from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from metaderm import Dataset, MetadermError, bench, train_taxonomy
from metaderm.config.settings import configure, preset_settings
from metaderm.data.sources import derm7pt, isic2018
from metaderm.models.taxonomy.recipe import CroppedAugmentation, TaxonomyTraining
from metaderm.models.taxonomy.tree import PROVIDED, Taxonomy, read_taxonomy, taxonomy_for
from metaderm.studies.folds import components, deal_folds
from metaderm.studies.taxonomy.scores import SENSITIVITIES, specificities

TREE = """node,parent,level,malignant
good,,kind,no
bad,,kind,yes
low,good,group,
middle,good,group,
high,bad,group,
C0,low,,
c1,low,,
c2,middle,,
c3,middle,,
c4,high,,
c5,high,,
c6,high,,
"""
TINY = {
    "size": 16,
    "filters": [4, 8],
    "steps": 60,
    "duplicates": "none",
    "rotation": 0,
    "scale": 0,
    "tasks": 1,
}


@pytest.fixture
def train(stripes):
    Path("tree.csv").write_text(TREE)

    def train(dataset=None, settings=None, **options):
        options = {"taxonomy": "tree.csv", "backbone": "plain", "folds": 2, "device": "cpu"} | options
        return train_taxonomy(dataset or stripes(), settings=TINY | (settings or {}), **options)

    return train


@pytest.mark.parametrize("seed", range(30))
def test_a_partition_loses_no_image_and_merges_as_far_as_it_may(seed):
    rng = np.random.default_rng(seed)
    parents = {str(n): "" if n < 2 else str(rng.integers(n)) for n in range(25)}
    tree = Taxonomy(parents, ["a", "b", "c"][: rng.integers(1, 4)], {})
    counts = {node: int(rng.integers(1, 60)) for node in parents if rng.random() < 0.7}
    partition, depth = tree.partition(counts, 100), len(tree.levels)

    def by_recursion(node):
        """The paper's algorithm, with the images of inner nodes and large leaves kept."""
        below = [label for label in counts if node in tree.path(label)]
        if len(tree.path(node)) >= depth and sum(counts[label] for label in below) < 100:
            return dict.fromkeys(below, node)
        children = [by_recursion(child) for child, parent in parents.items() if parent == node]
        return {label: node for child in children for label, node in child.items()} | (
            {node: node} if node in counts else {}
        )

    assert partition == by_recursion("0") | by_recursion("1") and partition.keys() == counts.keys()
    assert all(tree.ancestor(label, depth) == tree.ancestor(node, depth) for label, node in partition.items())


def test_no_class_mixes_malignant_and_benign_labels():
    tree = Taxonomy({"a": "", "x": "a", "y": "a"}, ["top"], {"y": True})
    assert tree.partition({"x": 1, "y": 1}, 100) == {"x": "x", "y": "y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,parent\na,b\nb,c\nc,a\n", "has a cycle: a -> b -> c -> a"),
        ("node,parent\na,a\n", "has a cycle: a -> a"),
        ("node,parent\na,\nb,z\n", "row 3: the parent z has no row"),
        ("node,parent\na,\nb,\nc,a\nC,b\n", "row 5: C is listed twice"),
        ("node,parent,malignant\na,,maybe\n", "row 2: malignant must be yes, no or empty"),
        ("node,parent,level\na,,x\nb,,y\n", "two level names"),
        (TREE.replace("c5,high,,\n", ""), "lacks c5"),
    ],
)
def test_a_bad_taxonomy_is_named_with_its_fault(stripes, text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(MetadermError, match=rf"bad\.csv.*{message}"):
        taxonomy_for(stripes(), Path("bad.csv"))


def test_the_provided_taxonomies_cover_their_datasets(table_dataset):
    isic, derm = (read_taxonomy(PROVIDED / f"{name}.csv") for name in ("isic2018", "derm7pt"))
    assert {name for name in isic2018.HEAD + isic2018.TAIL if isic.is_malignant(name)} == {
        "MEL",
        "BCC",
        "AKIEC",
    }
    assert len({derm.ancestor(name, 2) for name in derm7pt.HEAD + derm7pt.TAIL + derm7pt.UNUSED}) == 5
    dataset = table_dataset(["keloid", "malignant melanoma"], [0, 1], tail=[])
    table = dataset.table.assign(nine_partition_label=["benign dermal", "malignant melanoma"])
    tree = taxonomy_for(replace(dataset, name="fitzpatrick17k", table=table))
    assert tree.path("keloid") == ["benign", "benign dermal", "keloid"] and tree.is_malignant(
        "malignant melanoma"
    )


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_classes_even(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(200, size=500)
    labels = rng.choice(4, 200, p=[0.6, 0.25, 0.1, 0.05])[groups]
    table = pd.DataFrame({"group": groups, "label": labels, "fold": deal_folds(labels, groups, 5, seed)})
    assert (table.groupby("group")["fold"].nunique() == 1).all()
    counts = pd.crosstab(*(table.drop_duplicates("group")[name] for name in ("label", "fold")))
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()


def test_copies_with_different_lesion_ids_share_a_component():
    pixels = (
        np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    )
    pixels[9] = pixels[8]
    dataset = Dataset.from_arrays(pixels, list("aaaabbbbcccc"), range(12), copies="ignore")
    assert [len(set(components(dataset, how))) for how in ("none", "copies")] == [12, 11]


def test_it_learns_and_its_scores_are_those_of_its_held_out_predictions(train, stripes):
    study = train(settings={"max_class_size": 30})
    table = pd.read_csv(f"runs/predictions/{study.name}.csv.gz", dtype={"image": str})
    best = table.loc[table.groupby("image")["probability"].idxmax()]
    malignant = table[table["class"] == "high"]
    assert [row[0] for row in study.exhibits[-1].rows] == ["c4", "c5", "c6", "low", "middle"]
    assert len(best) == 98 and study.values["accuracy at group"].value > 0.6
    assert study.values["balanced accuracy at group"].value == pytest.approx(
        metrics.balanced_accuracy_score(best["label"], best["class"])
    )
    assert study.values["malignancy AUC"].value == pytest.approx(
        metrics.roc_auc_score(malignant["label"] == "high", malignant["probability"])
    )
    dataset = stripes()
    for fold, held_out in best.groupby("fold"):
        seen = np.isin(dataset.hashes, study.open_model(1 + fold).info.images)
        held = dataset.table["image"].isin(held_out["image"])
        assert (seen != held).all() and not set(dataset.table["group"][seen]) & set(
            dataset.table["group"][held]
        )


def test_probabilities_are_summed_up_the_tree(train, stripes):
    model = train(settings={"steps": 2, "max_class_size": 1}).open_model()
    embeddings = model.read_rows(stripes(), np.arange(2))
    fine, levels = model.fine_probabilities(embeddings)[0], model.details(embeddings)[0].levels
    assert levels["group"] == pytest.approx(
        {"low": fine[:2].sum(), "middle": fine[2:4].sum(), "high": fine[4:].sum()}
    )
    assert levels["kind"] == pytest.approx({"good": fine[:4].sum(), "bad": fine[4:].sum()})
    assert model.probabilities(embeddings)[0] == pytest.approx(list(levels["group"].values()), abs=1e-6)


def test_a_frozen_backbone_trains_a_head_on_flat_classes(stripes):
    def tinted(pixels, labels):
        pixels[..., 0] = 30 * labels[:, None, None] + pixels[..., 1] // 16

    settings = {"steps": 200, "lr": 0.05, "duplicates": "none", "dropout": 0, "weight_decay": 0}
    study = train_taxonomy(stripes(change=tinted), backbone="color", folds=2, settings=settings)
    assert study.values["accuracy at diagnosis"].value > 0.4 and "malignancy AUC" not in study.values


def test_the_curve_matches_scikit_learns():
    rng = np.random.default_rng(0)
    positive = rng.random(300) < 0.3
    scores = (positive + rng.normal(size=300)).round(1)
    false, true, _ = metrics.roc_curve(positive, scores, drop_intermediate=False)
    assert specificities(scores, positive) == pytest.approx(
        [1 - false[true >= s - 1e-12].min() for s in SENSITIVITIES]
    )


def test_the_papers_recipe(train):
    recipe = replace(configure(TaxonomyTraining(), preset_settings("paper", "taxonomy")), steps=900)
    assert [recipe.decay(step) for step in (0, 299, 300, 600)] == [1, 1, 1 / 16, 1 / 256]
    inside = torch.nn.functional.pad(torch.ones(40, 3, 62, 62), [1] * 4)
    turned = CroppedAugmentation(scale=0, shift=0, jitter=0, upright_crop=True)(
        inside, np.random.default_rng(0)
    )
    assert turned[..., 3:-3, 3:-3].min() > 0.99  # the frame, beyond which a mirror would begin, stays outside
    paper = {
        name: preset_settings("paper", "taxonomy")[name] for name in ("optimizer", "schedule", "upright_crop")
    }
    assert train(settings=paper | {"epochs": 1}).settings["optimizer"] == "rmsprop"


def test_the_network_is_a_few_shot_backbone_only_where_it_has_not_seen_the_tail(train, stripes):
    def few_shot(folder, dataset=None, **options):
        return bench(
            dataset or stripes(),
            learner="simpleshot",
            backbone=f"trained:{folder}",
            shots=2,
            episodes=20,
            **options,
        )

    train(out="head", head_only=True)
    record = few_shot("head")[0]
    assert record.accuracy > 0.7 and record.division == "pretrained" and not record.saw_test_set
    assert "trained:FILE" in record.command
    with pytest.raises(MetadermError, match="trained on the test classes c"):
        few_shot("head", split="validation")
    with pytest.raises(MetadermError, match="the lesions of"):
        few_shot("head", with_head=True, queries=1, dataset=stripes(name="renamed"))
    with pytest.raises(MetadermError, match="trained on the test classes c0"):
        few_shot("head", with_head=True, queries=1, dataset=stripes(seed=1))  # other pixels
    train(out="all", settings={"steps": 1})
    with pytest.raises(MetadermError, match="trained on the test classes c1, c3, c5"):
        few_shot("all")


def test_a_changed_setting_seed_or_taxonomy_is_a_new_training(train):
    changes = [{}, {}, {"lr": 0.1}, {"filters": [4]}, {"max_class_size": 1}, {"levels": 1}]
    models = [train(settings={"steps": 1} | change).models for change in changes]
    models.append(train(settings={"steps": 1}, seed=1).models)
    assert models[0] == models[1] and len({key for keys in models for key in keys}) == 6 * 3
