import pytest
from servers import Seaweed, short_folder


@pytest.fixture
def s3():
    with short_folder() as folder:
        server = Seaweed(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()
