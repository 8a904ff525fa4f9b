import os
from pathlib import Path

import pytest
from hypothesis import settings

import slideops  # noqa: F401  (turns telemetry off before any test imports a library)

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, which are other people's and so not in the repository."""
    if "SLIDEOPS_TEST_DATA" not in os.environ:
        pytest.skip("set SLIDEOPS_TEST_DATA to the folder that holds glas/, endometrium/ and formats/")
    return Path(os.environ["SLIDEOPS_TEST_DATA"]).resolve()
