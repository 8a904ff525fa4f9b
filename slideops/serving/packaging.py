"""A model is packaged for MLflow with the code that it was saved with, so that it needs no slideops."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from ..models.model import encoders_in, read_manifest
from ..version import PACKAGE, code_version, source_files
from .runtime.self_check import write_self_check

_CARRIED = (
    "errors.py",
    "utils",
    "slides",
    "features",
    "evaluation",
    "models",
    "serving/__init__.py",
    "serving/runtime",
)
_REQUIRED = (
    "defusedxml filelock h5py imagecodecs joblib mlflow numpy opencv-python-headless openslide-bin openslide-python "
    "pandas pillow platformdirs psutil pydantic pydicom pyyaml safetensors scikit-image scikit-learn scipy shapely "
    "simplejpeg tifffile torch xxhash"
)


def package(model: Path, target: Path) -> None:
    write_self_check(model)
    encoders = encoders_in(model, read_manifest(model)).values()
    libraries = {*_REQUIRED.split(), *(library for encoder in encoders for library in encoder.requirements)}
    # Named by its content, so that it is never mistaken for the installed slideops or for another model's copy.
    name = f"slideops_{code_version().partition('+')[2]}"
    with tempfile.TemporaryDirectory() as folder:
        for file in filter(_is_carried, (file.relative_to(PACKAGE) for file in source_files())):
            Path(folder, name, file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(PACKAGE / file, Path(folder, name, file))
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # the reference slide is one
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=f"{name}.serving.runtime.pyfunc",
            data_path=str(model),
            code_paths=[str(Path(folder, name))],
            pip_requirements=[f"{library}=={version(library).partition('+')[0]}" for library in sorted(libraries)],
            signature=ModelSignature(params=ParamSchema([ParamSpec("mpp", "double", 0.0)])),
        )


def _is_carried(file: Path) -> bool:
    return file == Path("__init__.py") or any(map(file.is_relative_to, _CARRIED))
