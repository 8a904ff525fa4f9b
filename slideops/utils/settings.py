from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import SlideopsError


class Settings(BaseModel):
    """Settings are immutable and strict: a mistyped key is an error, never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def explain(error: ValidationError) -> str:
    """Return pydantic's findings, as a user would want to read them."""
    findings = []
    for finding in error.errors():
        where = ".".join(map(str, finding["loc"]))
        if finding["type"] == "extra_forbidden":
            findings.append(f"unknown setting '{where}'")
        else:
            findings.append(f"{where}: {finding['msg'].removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(findings)


def checked[S: Settings](kind: type[S], **values: object) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise SlideopsError(f"{explain(error)}.") from None
