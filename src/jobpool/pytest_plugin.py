"""The fixture of `jobpool.testing`. pytest loads this in every project, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobpool.testing import Queue


@pytest.fixture
def jobpool_queue() -> Iterator["Queue"]:
    """A new, empty job queue that every App uses in place of its Redis."""
    from jobpool.testing import isolated

    with isolated() as queue:
        yield queue
