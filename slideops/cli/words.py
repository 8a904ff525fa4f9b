def verdict(version: int, promoted: bool, reason: str) -> str:
    return f"Version {version} {'is the champion' if promoted else 'is not promoted'}: {reason}."
