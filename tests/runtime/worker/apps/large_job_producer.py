"""A script that enqueues 400 jobs of 250 kB each."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(keep=False)
async def discard_padding(padding: str): ...


if __name__ == "__main__":
    for _ in range(400):
        discard_padding.enqueue("x" * 250_000)
