import click


@click.command()
def diagnose() -> None:
    pass
