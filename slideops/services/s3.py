"""S3, through boto3's own credentials and endpoint settings. No client is made unless an address was given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import SlideopsError
from ..files import written


@dataclass(frozen=True)
class Address:
    bucket: str
    key: str

    @classmethod
    def parse(cls, uri: str) -> "Address":
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        return cls(bucket, key.strip("/"))

    def __truediv__(self, name: str) -> "Address":
        return Address(self.bucket, f"{self.key}/{name}".lstrip("/"))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


@dataclass(frozen=True)
class Object:
    address: Address
    size: int
    modified: datetime


def objects_under(prefix: Address) -> list[Object]:
    """The object of that name, or all those in the folder of that name, however many pages they fill."""
    with _client(prefix) as s3:
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=prefix.bucket, Prefix=prefix.key)
        return [
            Object(Address(prefix.bucket, item["Key"]), item["Size"], item["LastModified"])
            for page in pages
            for item in page.get("Contents", [])
            if PurePosixPath(item["Key"]).is_relative_to(prefix.key) and not item["Key"].endswith("/")
        ]


def check(prefix: Address) -> None:
    with _client(prefix, attempts=1) as s3:
        s3.list_objects_v2(Bucket=prefix.bucket, Prefix=prefix.key, MaxKeys=1)


def remove_under(prefix: Address) -> None:
    for item in objects_under(prefix):
        with _client(prefix) as s3:
            s3.delete_object(Bucket=prefix.bucket, Key=item.address.key)


def upload(path: Path, address: Address) -> None:
    with _client(address) as s3:
        s3.upload_file(str(path), address.bucket, address.key)


def download(address: Address, path: Path, modified_ns: int) -> None:
    with _client(address) as s3, written(path) as partial:
        s3.download_file(address.bucket, address.key, str(partial))
        os.utime(partial, ns=(modified_ns, modified_ns))


@contextmanager
def _client(address: Address, attempts: int | None = None) -> Iterator[Any]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield _shared_client(attempts or int(os.environ.get("AWS_MAX_ATTEMPTS", "8")))
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise SlideopsError(
            f"S3 failed at {address}: {error}. Check the address, AWS_ENDPOINT_URL and the credentials, and run again."
        ) from error


@cache
def _shared_client(attempts: int) -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": attempts}
    # From its own session, as threads may not share one.
    return boto3.Session().client("s3", config=Config(retries=retries, connect_timeout=10, max_pool_connections=64))
