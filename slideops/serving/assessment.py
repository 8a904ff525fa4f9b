"""A version's answers on the held-out and external patients, and their record in the registry."""

import json
import time
from dataclasses import dataclass

import numpy as np
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ..models.metrics import HEADLINE, Outcomes
from ..services.registry import Registry
from .figures import figures


@dataclass(frozen=True)
class Assessment:
    outcomes: Outcomes
    is_held_out: NDArray[np.bool_]  # the rest are external
    sites: NDArray[np.str_]
    uses: int  # how many decisions the held-out patients have served, this one included

    @property
    def held_out(self) -> Outcomes:
        return self.outcomes[self.is_held_out]

    @property
    def external(self) -> Outcomes:
        return self.outcomes[~self.is_held_out]

    def record(self, registry: Registry, version: ModelVersion) -> None:
        parts = {"test": figures(self.held_out) | {"decisions_served": self.uses}}
        if not self.is_held_out.all():
            parts["external"] = figures(self.external)
        now = int(time.time() * 1000)
        for part, values in parts.items():
            registry.client.set_model_version_tag(registry.name, version.version, part, json.dumps(values))
            metrics = [Metric(f"{part}_{n}", v, now, self.uses) for n in HEADLINE if isinstance(v := values[n], float)]
            registry.client.log_batch(str(version.run_id), metrics)
