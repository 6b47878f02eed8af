import functools
import http.server
import shutil
import socket
import threading

import pandas as pd
import pooch
import pytest
from common import data_folder, real_data

import pincvi


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def assert_is_ecpe(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.real_data
def test_the_published_files_are_downloaded_once(cache, monkeypatch):
    expected = real_data("ecpe")
    assert_is_ecpe(pincvi.datasets.ecpe(), expected)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=data_folder() / "as_published")
    monkeypatch.delenv("PINCVI_DATA")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(pincvi.datasets, "_SOURCE", f"http://127.0.0.1:{server.server_port}/")
        try:
            assert_is_ecpe(pincvi.datasets.ecpe(), expected)
        finally:
            server.shutdown()
    assert_is_ecpe(pincvi.datasets.ecpe(), expected)


@pytest.mark.real_data
def test_a_folder_of_the_published_files_is_read_and_checked(tmp_path, monkeypatch):
    expected = real_data("ecpe")
    for name in ("ecpe_item_data.dat", "qmatrix_ecpe.txt"):
        shutil.copyfile(data_folder() / "as_published" / name, tmp_path / name)
    monkeypatch.setenv("PINCVI_DATA", str(tmp_path))
    assert_is_ecpe(pincvi.datasets.ecpe(), expected)
    (tmp_path / "qmatrix_ecpe.txt").write_text("1 0 0\n")
    with pytest.raises(pincvi.InputError, match="checksum differs"):
        pincvi.datasets.ecpe()


def test_offline_it_says_what_to_do(cache, monkeypatch, tmp_path):
    monkeypatch.delenv("PINCVI_DATA", raising=False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(pincvi.datasets, "_SOURCE", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        with pytest.raises(pincvi.InputError, match=r"offline, fetch .*qmatrix_ecpe\.txt.*PINCVI_DATA"):
            pincvi.datasets.ecpe()
    monkeypatch.setenv("PINCVI_DATA", str(tmp_path))
    with pytest.raises(pincvi.InputError, match="holds neither"):
        pincvi.datasets.ecpe()
