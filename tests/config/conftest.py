import os

import pytest

from jobpool.config import ConfigError, load


@pytest.fixture(autouse=True)
def _empty_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("JOBPOOL_") or name.endswith("_ENV") or name == "REDIS_URL":
            monkeypatch.delenv(name)


@pytest.fixture
def loaded(tmp_path):
    """Save text or bytes as pool.yml and load it."""

    def save_and_load(content, environment=None, **flags):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "pool.yml").write_bytes(data)
        return load(environment=environment, flags=flags)

    return save_and_load


@pytest.fixture
def refused(loaded):
    """The message with which a file is refused."""

    def message(*args, **flags):
        with pytest.raises(ConfigError) as error:
            loaded(*args, **flags).require_workers()
        return str(error.value)

    return message
