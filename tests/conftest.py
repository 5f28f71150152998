import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from cstd.client import Client
from servers import KEY, ROOT, lacking, service

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """Real MRI, laid out as docs/training.md describes."""
    folder = Path(os.environ.get("CSTD_TEST_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        lacking("CSTD_TEST_DATA names no folder of real MRI")
    return folder


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    with (tmp_path_factory.mktemp("logs") / "services.log").open("ab") as file:
        yield file


@pytest.fixture(scope="session")
def retrieval(tmp_path_factory, logs):
    folder = tmp_path_factory.mktemp("library")
    with service("cstd_retrieval", logs, data_dir=folder, log_level="DEBUG") as server:
        server.folder = folder
        yield server


@pytest.fixture(scope="session")
def denoiser(retrieval, logs):
    with service("cstd_denoising", logs, retrieval_url=retrieval.url, log_level="DEBUG") as server:
        yield server


@pytest.fixture
def client(denoiser):
    """Each test starts and ends with an empty library."""
    with closing(Client(denoiser.url, KEY)) as client:
        yield client
        for reference in client.references(limit=1000).references:
            client.remove_reference(reference.id)


@pytest.fixture
def http(denoiser, client):
    return denoiser.http
