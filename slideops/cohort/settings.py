"""These are the settings of study.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..models.targets.target import TargetSettings
from ..slides.slide import COARSEST_MPP, FINEST_MPP
from ..utils.settings import Settings
from .tables.columns import TableSource

FORMAT_VERSION: Final = 1

Mpp = Annotated[float, Field(ge=FINEST_MPP, le=COARSEST_MPP)]


Bucket = Annotated[str, Field(pattern="^s3://[^/]", strict=True)]


class Services(Settings):
    """These addresses move each part off this machine. Credentials belong in the tools' own variables."""

    mlflow: str | None = None  # a tracking server or database
    artifacts: str | None = None  # where MLflow keeps models, if not where its server decides
    prefect: str | None = None  # a server's API
    ray: str | None = None  # a cluster's head
    storage: str | None = None  # s3://bucket/prefix, through which nodes that share no disk get their work
    dvc_remote: str | None = None  # where every data version is pushed

    @field_validator("*")
    @classmethod
    def _holds_no_password(cls, address: str | None) -> str | None:
        if address and re.search(r"://[^/@]*:[^/]*@|[?&](password|secret_key)=", address):
            raise ValueError("this file goes into git, so put the password in a variable, such as PGPASSWORD")
        return address

    @field_validator("storage")
    @classmethod
    def _is_s3(cls, address: str | None) -> str | None:
        if address and not address.startswith("s3://"):
            raise ValueError("it must begin with s3://; nodes that share a disk need no storage")
        return address


class Schedule(Settings):
    retrain: str | None = None  # cron
    score: str | None = None  # cron
    timezone: str = "UTC"
    inbox: Path | None = None
    results: Path = Path("results")  # each batch gets a new folder in it
    mpp: Mpp | None = None  # for slides in the inbox that have no scale
    settle_seconds: float = Field(60, ge=0)  # a file changed more recently is still being copied


class StudySettings(TargetSettings):
    format_version: Literal[1] = 1
    name: str = Field(pattern=r"^[\w][\w .-]*$", max_length=200)  # of its experiment and registered model
    id: str | None = None  # shared by its clones, and by no other study of that name
    slides: Annotated[Bucket | Path, Field(union_mode="left_to_right")]
    imported_features: bool = False  # that folder holds files of features, in place of slides
    in_place: bool = False  # a data version lists the lab's files, and holds no copy of them
    shares_with: Path | None = None  # the study whose features and split this one shares
    labels: TableSource = TableSource()
    annotations: Path | None = None
    mpp: Mpp | None = None
    labels_belong_to: Literal["slide", "patient"] = "slide"
    folds_by: Literal["patient", "site"] = "patient"  # what each fold of cross-validation keeps whole
    annotation_classes: dict[str, str] = Field(default_factory=dict)  # layer, text or #rrggbb → class
    region: str | None = None  # the annotation class to which the grid is restricted
    recipe: str = "default"
    recipes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    seed: int = Field(0, ge=0, lt=2**32)
    sensitivity_margin: float = Field(0.05, ge=0, le=1)
    services: Services = Services()
    schedule: Schedule = Schedule()
    synthetic_slides: int | None = Field(None, ge=1)  # the lab is the demo's, and is generated when missing

    @model_validator(mode="after")
    def _a_bucket_is_read_in_place(self) -> Self:
        if isinstance(self.slides, str) and (self.imported_features or not self.in_place):
            raise ValueError("only slides can lie on S3, and only in place. Download the files to copy or import them")
        return self

    @property
    def by_patient(self) -> bool:
        return self.labels_belong_to == "patient"

    @property
    def region_names(self) -> tuple[str, ...]:
        """These are the layers, texts and colours that mark the region."""
        if self.region is None:
            return ()
        return (self.region, *sorted(name for name, label in self.annotation_classes.items() if label == self.region))
