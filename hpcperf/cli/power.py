import click


@click.command()
def power() -> None:
    pass
