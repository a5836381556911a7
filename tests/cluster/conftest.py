import pytest
import services
from proxy import proxy_to


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    with services.cloud_storage(tmp_path_factory.mktemp("emulator")) as emulator:
        yield emulator


@pytest.fixture
def bucket(emulator, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
    return emulator.new_bucket()


@pytest.fixture
def proxy(emulator, bucket, monkeypatch):
    """From here on, `bucket` is reached through it."""
    with proxy_to(emulator.port) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url())
        yield proxy
