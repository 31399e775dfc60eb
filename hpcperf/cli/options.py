"""Flags that several commands have, so that each means and says the same everywhere."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class InOrder(click.Group):
    """Lists its commands in the order of use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def choice(*words: str) -> Any:
    return click.Choice(words, case_sensitive=False)


def shows(*tables: str) -> Decorator:
    return click.option(
        "--show", type=choice(*tables), default=tables[0], show_default=True, help="The table to print."
    )


METER = click.option("--meter", metavar="NAME", help="The meter to use where several measure the same node.")
ATTRIBUTION = click.option(
    "--attribution",
    type=choice("auto", "share", "fit"),
    default="auto",
    show_default=True,
    help="How a meter is divided among contexts: shared by time, by a fit of each one's power, or by a fit where the "
    "data supports one.",
)
NODE = click.option(
    "--node", multiple=True, metavar="HOSTS", help="Look only at these nodes: a name, glob or host list."
)
SEED = click.option("--seed", default=0, show_default=True, metavar="N", help="The seed of the random numbers.")
SYSFS = click.option("--sysfs", metavar="DIR", help="A folder that stands for /sys, for trying things out.")
#: Where, when and how finely to look at series.
SERIES = together(
    click.option("--run", metavar="NAME", help="Look only during this run, on its nodes."),
    NODE,
    click.option("--since", metavar="TIME", help="Leave out what is earlier, such as '2026-03-02 10:00'."),
    click.option("--until", metavar="TIME", help="Leave out this time and what is later."),
    click.option("--step", metavar="DURATION", help="The step of the common grid. By default, the target's."),
    METER,
)
