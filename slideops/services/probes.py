"""A probe asks a service whether it is there, and changes nothing. Each probe returns what it found, or raises."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from ..errors import SlideopsError
from ..utils import s3
from .addresses import with_driver

SECONDS = 5


def mlflow(uri: str) -> str:
    if uri.startswith(("http:", "https:")):
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        search = "/api/2.0/mlflow/experiments/search"
        quickly = {"max_retries": 0, "timeout": SECONDS}
        answer = http_request(get_default_host_creds(uri), search, "POST", json={"max_results": 1}, **quickly)
        answer.raise_for_status()
        return "the server answers"
    import sqlalchemy

    with sqlalchemy.create_engine(with_driver(uri), poolclass=sqlalchemy.NullPool).connect():
        return "the database answers"


def prefect(url: str) -> str:
    from prefect import settings
    from prefect.client.orchestration import get_client

    with (
        settings.temporary_settings({settings.PREFECT_API_URL: url, settings.PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client(sync_client=True) as client,
    ):
        client.read_flows(limit=1)  # which, unlike its health check, needs the password
    return "the server answers"


def ray(address: str) -> str:
    if "://" in address:
        raise SlideopsError("slideops must run on a node of the cluster, and be given its head as HOST:6379")
    if address == "auto":
        from ray._private.services import canonicalize_bootstrap_address

        address = canonicalize_bootstrap_address(address) or ""
    head = urlsplit(f"//{address}")
    if not head.port:
        raise SlideopsError("it must be given as HOST:PORT")
    socket.create_connection((head.hostname, head.port), SECONDS).close()
    return "its head takes connections"


def storage(address: str) -> str:
    if address.startswith("s3://"):
        s3.check(address)
        return "the bucket can be listed"
    if not os.access(next(folder for folder in [Path(address), *Path(address).parents] if folder.exists()), os.W_OK):
        raise SlideopsError("it cannot be written to")
    return "it can be written to"
