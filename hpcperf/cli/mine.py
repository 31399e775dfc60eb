import click


@click.command()
def mine() -> None:
    pass
