"""The table of commands, and the Typer application that runs them."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from riskcert.errors import InputError

COMMAND_MODULES = {
    "demo": "demo",
    "train": "train",
    "predict": "train",
    "tune": "tune",
    "certify": "certify",
    "query": "certify",
    "threshold": "threshold",
    "check": "gate",
    "plan": "gate",
    "monitor": "monitor",
    "compare": "compare",
    "verify": "verify",
    "bounds": "bounds",
}
"""Each command, in the order of `--help`, and the module of `riskcert.cli` that defines it."""

_LIST_OPTIONS = ("labels", "only", "probabilities", "bands", "frequencies")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option whose earlier values would be dropped silently."""
        *_, parameters = self.make_parser(ctx).parse_args(list(args))
        for option in parameters:
            is_flag = getattr(option, "is_flag", False)
            if parameters.count(option) > 1 and not (option.multiple or is_flag):
                hint = ", with commas between its values" if option.name in _LIST_OPTIONS else ""
                raise InputError(f"Give {option.opts[0]} once{hint}.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:  # Typer would exit with status 1.
            raise OSError(f"Input or output ended early: {error}") from error


def build_application(command: str | None = None) -> typer.Typer:
    """The application with every command or, to import less, with only `command`."""
    application = typer.Typer(
        callback=_define_global_options,
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, module in COMMAND_MODULES.items():
        if name == command or command not in COMMAND_MODULES:
            application.command(cls=_Command)(
                getattr(import_module(f"riskcert.cli.{module}"), name)
            )
    return application


def run_application(arguments: list[str]) -> None:
    application = build_application(next(iter(arguments), None))
    # Patterns are expanded by the reader, which treats the matches as one table.
    application(arguments, prog_name="riskcert", windows_expand_args=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"riskcert {version('riskcert')}")
        raise typer.Exit


def _define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Say how often a model will make each kind of mistake, and what it costs, with a guarantee."""
