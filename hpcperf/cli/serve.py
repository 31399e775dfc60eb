import click

import hpcperf
from hpcperf.cli.cluster import on_cluster


def announce(url: str) -> None:
    port = url.split("/")[2].rpartition(":")[2]
    click.echo(f"Open {url}")
    click.echo(
        f"From another machine, first: ssh -L {port}:127.0.0.1:{port} THIS-HOST. Ctrl-C stops the server.", err=True
    )


@click.command()
@click.argument("store")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The port to listen on. By default 5006, or the next that is free.",
)
@click.option("--address", default="127.0.0.1", show_default=True, metavar="HOST", help="The interface to listen on.")
@click.option("--prefix", default="", metavar="PATH", help="The path that a proxy puts before the app, if it keeps it.")
@click.option("--no-token", is_flag=True, help="Let in anyone who can reach the port.")
@on_cluster
def serve(store: str, port: int | None, address: str, prefix: str, no_token: bool) -> None:
    """Explore a store in a browser.

    The address that it prints holds a token, which is random unless $HPCPERF_TOKEN gives it.
    """
    hpcperf.serve(store, port=port, address=address, prefix=prefix, token=not no_token, ready=announce)
