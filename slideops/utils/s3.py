"""S3 is reached through s3fs, with botocore's credentials. No client is made unless an address was given."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SlideopsError
from .files import atomic_write


@dataclass(frozen=True)
class Object:
    uri: str
    size: int
    modified_ns: int
    etag: str = ""

    @classmethod
    def of(cls, info: dict[str, Any]) -> Object:
        modified_ns = int(info["LastModified"].timestamp()) * 10**9
        return cls(f"s3://{info['name']}", info["size"], modified_ns, info.get("ETag", ""))


def objects_under(folder: str, recursive: bool = True) -> list[Object]:
    """The prefix that is listed ends in a slash, since that is all that the usual access rule allows."""
    with _reaching(folder) as s3:
        found = s3.find(folder, maxdepth=None if recursive else 1, detail=True)
    return [Object.of(info) for name, info in found.items() if info["type"] == "file" and not name.endswith("/")]


def objects_at(uri: str) -> list[Object]:
    """Return the object of that name, or else all those in the folder of that name."""
    # Where a rule forbids listing a name, S3 denies a missing object of that name rather than say that it is missing.
    with _reaching(uri) as s3, suppress(FileNotFoundError, PermissionError):
        if not uri.endswith("/") and (info := s3.info(uri))["type"] == "file":
            return [Object.of(info)]
    return objects_under(uri)


def check(folder: str) -> None:
    bucket, _, key = folder.removeprefix("s3://").partition("/")
    with _reaching(folder, attempts=1) as s3:
        s3.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key.strip('/')}/".lstrip("/"), MaxKeys=1)


def remove_under(folder: str) -> None:
    for item in objects_under(folder):
        with _reaching(folder) as s3:
            s3.rm_file(item.uri)


def upload(path: Path, uri: str) -> None:
    with _reaching(uri) as s3:
        s3.put_file(str(path), uri)


def download(uri: str, path: Path, modified_ns: int) -> None:
    with _reaching(uri) as s3, atomic_write(path) as partial:
        s3.get_file(uri, str(partial))
        os.utime(partial, ns=(modified_ns, modified_ns))


def head_of(uri: str) -> bytes:
    """Return as much as a header or an index takes."""
    with _reaching(uri) as s3:
        return bytes(s3.cat_file(uri, start=0, end=1 << 16))


def filesystem(attempts: int | None = None) -> Any:
    from s3fs import S3FileSystem

    retries = {"mode": "standard", "total_max_attempts": attempts or int(os.environ.get("AWS_MAX_ATTEMPTS", "8"))}
    s3 = S3FileSystem(use_listings_cache=False, config_kwargs={"retries": retries, "max_pool_connections": 64})
    s3.retries = 1 if attempts else s3.retries
    return s3


@contextmanager
def _reaching(uri: str, attempts: int | None = None) -> Iterator[Any]:
    from aiohttp import ClientError as TransferError
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield filesystem(attempts)
    except (OSError, BotoCoreError, ClientError, TransferError) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise SlideopsError(
            f"S3 failed at {uri}: {error}. Check the address, AWS_ENDPOINT_URL and the credentials, and run again."
        ) from error
