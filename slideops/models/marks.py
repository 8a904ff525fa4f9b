"""Marks stand for patients and slides in whatever leaves the study. Without its secret, no id can be tried on them."""

import hmac
from dataclasses import dataclass, field

from ..names import patient_key


@dataclass(frozen=True)
class Marker:
    secret: bytes = field(repr=False)

    def patient(self, patient_id: str) -> str:
        return self._mark("patient", patient_key(patient_id))

    def slide(self, digest: str) -> str:
        return self._mark("slide", digest)

    def case(self, name: str) -> str:
        return self._mark("case", name)

    @property
    def check(self) -> str:
        """A model holds this mark too, which tells whether a secret is the one that it was marked with."""
        return self._mark("check", "")

    def _mark(self, kind: str, text: str) -> str:
        return hmac.digest(self.secret, f"{kind} {text}".encode(), "sha256")[:16].hex()
