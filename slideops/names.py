"""Ids and names as people type them."""

import unicodedata


def name_key(text: str) -> str:
    """Equal for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
