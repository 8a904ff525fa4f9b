import json
import os
import urllib.request
from http.client import HTTPException

from ..privacy import redacted
from ..progress import log


def call_webhook(text: str, **details: str) -> None:
    """If SLIDEOPS_WEBHOOK names one. Its address is a secret, so no log names it."""
    if url := os.environ.get("SLIDEOPS_WEBHOOK"):
        body = json.dumps({"text": redacted(text), **details}).encode()
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            urllib.request.urlopen(request, timeout=15).close()
        except (OSError, ValueError, HTTPException) as error:
            log.warning(f"The webhook could not be called ({type(error).__name__}).")
