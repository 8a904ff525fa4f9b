"""Help is plain text, with what each option takes in the user's words, and examples that can be copied whole."""

import inspect
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

_EXAMPLE = "slideops "  # a line of a command's docstring that begins so


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        parameters: list[Any] = self.params
        arguments = [_name(own) if own.required else f"[{_name(own)}]" for own in parameters if _is_argument(own)]
        return [*arguments, *(_name(own) for own in parameters if own.required and not _is_argument(own)), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


class Commands(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


def _write_help(command: Any, context: Any, formatter: Any) -> None:
    lines = inspect.cleandoc(command.help).splitlines()
    command.format_usage(context, formatter)
    formatter.write_paragraph()
    formatter.write_text("\n".join(line for line in lines if not line.startswith(_EXAMPLE)).strip())
    sections = defaultdict(list)
    for name, own in getattr(command, "commands", {}).items():
        sections[own.rich_help_panel].append((name, own.help.partition("\n")[0]))
    for own in command.get_params(context):
        usual = f" By default, {own.default}." if own.default and own.show_default else ""
        heading = own.rich_help_panel or ("Arguments" if _is_argument(own) else "Options")
        sections[heading].append((_name(own), f"{own.help}{usual}"))
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows)
    with formatter.section("Examples"):
        formatter.write("".join(f"  {line}\n" for line in lines if line.startswith(_EXAMPLE)))


def _name(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return str(value)
    return ", ".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {value}")


def _is_argument(parameter: object) -> bool:
    return isinstance(parameter, TyperArgument)
