"""`stoker web`."""

from stoker.cli.arguments import HostNamesOption, UrlOption
from stoker.cli.servers import DashboardServer
from stoker.cli.target import load_app, open_admin


def serve_dashboard(
    target: str | None = None,
    /,
    *,
    bind: str = "8765",
    read_only: bool = False,
    hosts: HostNamesOption = (),
    url: UrlOption = None,
) -> None:
    """Serve the dashboard and the HTTP API. The token is $STOKER_TOKEN, else a new one is printed.

    Parameters
    ----------
    target
        The application. With it, the API checks the types of a job's arguments, and not just their names.
    bind
        [HOST:]PORT. The host is 127.0.0.1 unless given.
    read_only
        Allow no change.
    """
    context = load_app(target, url).context if target else open_admin(url).context
    DashboardServer.bind(bind, read_only=read_only, hosts=hosts).serve_forever(context)
