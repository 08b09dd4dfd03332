import io
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from metaderm import MetadermError, load_dataset
from metaderm.data import download, fetch
from metaderm.data.fetch import fetch_dataset
from metaderm.data.sources.isic2018 import GROUPINGS, TRUTH

INPUT, LABELS = "ISIC2018_Task3_Training_Input", "ISIC2018_Task3_Training_GroundTruth"
CUT = 150_000


def archive(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def jpeg(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (450, 600, 3), np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        if server.errors:
            self.send_response(server.errors.pop(0))
            self.send_header("Retry-After", 3)
            return self.end_headers()
        if name not in server.files:
            return self.send_error(404)
        body = server.files[name]
        tag = f'"{zlib.crc32(body)}"'
        resumed = server.ranges and self.headers["If-Range"] == tag
        start = int(self.headers["Range"][6:-1]) if resumed else 0
        server.starts.append(start)
        self.send_response(206 if resumed else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(body) - start)
        if resumed:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start : server.cut][: server.most])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        truth = "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nISIC_1,1,0,0,0,0,0,0\nISIC_2,0,0,0,0,0,1,0\n"
        server.files = {
            GROUPINGS: b"image,lesion_id\nISIC_1,HAM_1\nISIC_2,HAM_2\n",
            f"{LABELS}.zip": archive({f"{LABELS}/{TRUTH}": truth}),
            f"{INPUT}.zip": archive({f"{INPUT}/ISIC_{n}.jpg": jpeg(n) for n in (1, 2)}),
        }
        server.url, server.cut, server.ranges, server.starts = (
            f"http://127.0.0.1:{server.server_port}",
            None,
            True,
            [],
        )
        server.errors, server.most, server.pauses = [], None, []
        monkeypatch.setattr(download, "time", SimpleNamespace(sleep=server.pauses.append))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_what_is_fetched_loads_and_is_not_fetched_again(server):
    fetch_dataset("isic2018", url=server.url)
    assert load_dataset("isic2018").table["label"].tolist() == ["MEL", "DF"]
    fetch_dataset("isic2018", url=server.url)
    assert len(server.starts) == 3


@pytest.mark.parametrize("meanwhile", ["nothing", "the file changed", "no ranges"])
def test_a_cut_download_resumes(server, tmp_path, meanwhile):
    server.cut = CUT
    with pytest.raises(MetadermError, match="again to resume"):
        fetch_dataset("isic2018", tmp_path, server.url)
    assert not (tmp_path / INPUT).exists()
    server.cut, server.ranges, seed = None, meanwhile != "no ranges", 1
    if meanwhile == "the file changed":
        server.files[f"{INPUT}.zip"] = archive({f"{INPUT}/ISIC_1.jpg": jpeg(seed := 9)})
    fetch_dataset("isic2018", tmp_path, server.url)
    assert (server.starts[-1] > CUT / 2) == (meanwhile == "nothing")
    assert (tmp_path / INPUT / "ISIC_1.jpg").read_bytes() == jpeg(seed)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (GROUPINGS, lambda body: b"<html>Sign in</html>"),
        (f"{INPUT}.zip", lambda body: b"<html>Sign in</html>"),
        (f"{INPUT}.zip", lambda body: body[:CUT]),
        (f"{INPUT}.zip", lambda body: body[:-CUT] + bytes(10) + body[10 - CUT :]),
        (f"{INPUT}.zip", lambda body: archive({"README": "moved"})),
        (f"{INPUT}.zip", lambda body: archive({"a.jpg": "x", "../../../outside.jpg": "x"})),
    ],
)
def test_a_wrong_file_is_never_kept(server, tmp_path, name, damage):
    whole = server.files[name]
    server.files[name] = damage(whole)
    with pytest.raises(MetadermError, match="discarded"):
        fetch_dataset("isic2018", tmp_path / "isic", server.url)
    assert not [*tmp_path.rglob(name.removesuffix(".zip") + "*"), *tmp_path.rglob("*.jpg")]
    server.files[name] = whole
    fetch_dataset("isic2018", tmp_path / "isic", server.url)
    assert len(list(tmp_path.rglob("*.jpg"))) == 2


def test_server_errors_are_retried_with_growing_pauses(server, tmp_path):
    server.errors = [503, 500, 429, 502, 504]
    fetch_dataset("isic2018", tmp_path / "one", server.url)
    assert server.pauses == [3, 3, 3, 4, 8]
    server.errors = [503] * 6
    with pytest.raises(MetadermError, match=r"503.*again to resume.*--url"):
        fetch_dataset("isic2018", tmp_path / "two", server.url)


def test_it_goes_on_while_attempts_add_to_the_file(server, tmp_path):
    server.most = 20_000
    fetch_dataset("isic2018", tmp_path, server.url)
    assert (tmp_path / INPUT / "ISIC_2.jpg").read_bytes() == jpeg(2)
    assert len(server.starts) > 20 and not server.pauses


def test_a_server_that_always_starts_over_is_given_up(server, tmp_path):
    server.most, server.ranges = 20_000, False
    with pytest.raises(MetadermError, match="did not send the whole file"):
        fetch_dataset("isic2018", tmp_path, server.url)


@pytest.mark.parametrize("status", [401, 403, 404, 410])
def test_a_refusal_names_the_option_at_once(server, tmp_path, status):
    server.errors = [status]
    with pytest.raises(MetadermError, match=f"{status}.*--url"):
        fetch_dataset("isic2018", tmp_path, server.url)
    assert not server.pauses


def test_errors_and_limits(server, tmp_path, monkeypatch):
    with pytest.raises(MetadermError, match="404"):
        fetch_dataset("isic2018", tmp_path, f"{server.url}/moved")
    monkeypatch.setattr(fetch, "MAX_BYTES", 10)
    with pytest.raises(MetadermError, match="larger than"):
        fetch_dataset("isic2018", tmp_path, server.url)


def test_registration_gives_the_steps(tmp_path):
    assert "Register at" in fetch_dataset("derm7pt", tmp_path / "derm7pt")
    assert not any(tmp_path.iterdir())


def test_milk10k_is_fetched_and_read(server, tmp_path):
    rows = [(f"IL_{n // 2}", ("clinical: close-up", "dermoscopic")[n % 2], f"ISIC_{n}") for n in range(4)]
    server.files = {
        "MILK10k_Training_Metadata.csv": "\n".join(map(",".join, [("lesion_id,image_type,isic_id",), *rows])),
        "MILK10k_Training_Supplement.csv": "isic_id,diagnosis_full\n"
        + "".join(f"ISIC_{n},{('Nevus', 'Hemangioma')[n // 2]}\n" for n in range(4)),
        "MILK10k_Training_GroundTruth.csv": "lesion_id,NV\nIL_0,1\nIL_1,0\n",
    }
    server.files = {name: text.encode() for name, text in server.files.items()}
    server.files["MILK10k_Training_Input.zip"] = archive(
        {f"MILK10k_Training_Input/{row[0]}/{row[2]}.jpg": jpeg(n) for n, row in enumerate(rows)}
    )
    assert "MILK study team" in fetch_dataset("milk10k", tmp_path, server.url)
    assert load_dataset("milk10k", tmp_path).table["id"].tolist() == ["ISIC_1", "ISIC_3"]
