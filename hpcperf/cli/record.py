import click


@click.command()
def record() -> None:
    pass
