"""Slides are patient data, so the libraries that call home by default are told not to, and secrets are kept."""

import os
import re
from urllib.request import getproxies_environment

SILENCE = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` Ray would upload the working folder, slides and all
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}


def silence_telemetry() -> None:
    """This must run before those libraries are imported. A variable that the user has set is kept."""
    for name, value in SILENCE.items():
        os.environ.setdefault(name, value)


def bypass_proxy_on_loopback() -> None:
    """A hospital's proxy cannot reach the servers that slideops starts, and must not be sent what they are."""
    proxies = getproxies_environment()
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and exempt != ["*"]:
        hosts = ",".join(dict.fromkeys([*exempt, "127.0.0.1", "localhost"]))
        os.environ.update(no_proxy=hosts, NO_PROXY=hosts)  # libraries differ in which they read


def redacted(text: str) -> str:
    """Hide the password of any address in it."""
    return re.sub(r"(://[^/\s:@]*):[^\s/]*@", r"\1:***@", text)
