import gzip
import hashlib
import lzma
import os
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from datasets.cut_household_slice import cut
from streamdetect import InputError, household
from tests.servers import run_cli

CONTENT = b"Date;Time;Voltage\r\n16/12/2006;17:24:00;234.840\r\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a household file on a local web server, which the download is pointed at. Returns the zip's path."""
    archive = tmp_path / "household.zip"

    def publish(content):
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("household_power_consumption.txt", content)
        return archive

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever).start()
        monkeypatch.setenv("STREAMDETECT_HOUSEHOLD_URL", f"http://127.0.0.1:{web.server_port}/household.zip")
        monkeypatch.setenv("STREAMDETECT_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield publish
        web.shutdown()


def test_the_download_is_cached_and_a_damaged_copy_is_fetched_again(publish):
    archive = publish(CONTENT)
    file = household.whole_file(DIGEST)
    file.write_bytes(b"damaged")
    assert household.whole_file(DIGEST).read_bytes() == CONTENT
    archive.unlink()
    assert household.whole_file(DIGEST) == file


def test_another_file_is_refused_and_not_kept(publish, tmp_path):
    publish(CONTENT + b"more")
    with pytest.raises(InputError, match="checksum"):
        household.whole_file(DIGEST)
    assert list((tmp_path / "cache").iterdir()) == []


def test_replay_says_when_the_download_is_not_the_household_data(publish, server, tmp_path):
    publish(CONTENT)
    where = {"household_url": os.environ["STREAMDETECT_HOUSEHOLD_URL"], "cache_dir": tmp_path / "cache"}
    failed = run_cli("replay", "household", "--full", "--url", server.url, **where)
    assert failed.returncode == 1
    assert failed.stderr.strip().endswith("its checksum differs")


def test_the_real_file_passes_the_check_and_the_slice_is_cut_from_it(publish, data_dir):
    [source] = (data_dir / "household").glob("household_power_consumption*")
    publish(gzip.decompress(source.read_bytes()))
    assert cut(household.whole_file()) == lzma.decompress(household.SLICE.read_bytes())
