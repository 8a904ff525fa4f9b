"""From a folder of slides and a table of diagnoses to a classifier that retrains itself. See `slideops.api`."""

from .privacy import silence_telemetry

silence_telemetry()
