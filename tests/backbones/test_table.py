import numpy as np
import pandas as pd
import pytest

from metaderm import Dataset, MetadermError
from metaderm.backbones.table import EmbeddingTable

VALUES = np.float32([[0.5, -1.25], [2, 0.001]])


def looked_up(path, **options):
    dataset = Dataset.from_arrays(np.zeros((2, 2, 2), np.uint8), ["a", "b"], **options)
    return EmbeddingTable(table=path).lookup(dataset, np.arange(2))


def test_embeddings_as_other_programs_save_them(tmp_path):
    frame = pd.DataFrame({"image": ["0000000", "0000001"], "é1": VALUES[:, 0], "é2": VALUES[:, 1]})
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False, encoding="cp1252")
    frame[["image"]].assign(embedding=list(VALUES)).to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        assert (looked_up(tmp_path / name, encoding="cp1252") == VALUES).all()
    with pytest.raises(MetadermError, match="--encoding"):
        looked_up(tmp_path / "t.csv")


@pytest.mark.parametrize("cells", [("1,234", "987"), ("0,5", "0.5")])
def test_a_comma_that_may_separate_thousands_is_refused(tmp_path, cells):
    (tmp_path / "t.csv").write_text("image;f\n0000000;{}\n0000001;{}\n".format(*cells))
    with pytest.raises(MetadermError, match=f"row 2, column 'f': '{cells[0]}'"):
        looked_up(tmp_path / "t.csv")
