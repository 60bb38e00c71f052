"""The applications in `examples/` work as documented."""

import subprocess
import sys
from pathlib import Path

import httpx2

from support.databases import is_sqlite
from support.ports import find_free_port
from support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until
from support.web import fetch_status

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SHOP_DIRECTORY = EXAMPLES_DIRECTORY / "shop"
ORDERS_PER_SERVER = 3


def post_order(port):
    order = {"email": "ada@example.com", "sku": "kettle"}
    url = f"http://127.0.0.1:{port}/orders"
    httpx2.post(url, json=order, trust_env=False, timeout=DEFAULT_TIMEOUT_SECONDS).raise_for_status()


def test_shop_test_suite_passes():
    command = [sys.executable, "-m", "pytest", "-q"]

    completed = subprocess.run(command, cwd=SHOP_DIRECTORY, capture_output=True, text=True)

    assert completed.returncode == 0, completed.stdout


def test_shop_shuts_down_cleanly_after_sending_receipts(project):
    url = project.url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+psycopg:")
    server_count = 1 if is_sqlite(url) else 2
    ports = [find_free_port() for _ in range(server_count)]
    environment = {"SHOP_URL": url, "SHOP_DRAIN_DELAY": "0.1", "PYTHONPATH": str(SHOP_DIRECTORY)}
    servers = [project.start_process("uvicorn", "shop.main:asgi", "--port", port, **environment) for port in ports]
    wait_until(lambda: all(fetch_status(port, "/readyz") == 200 for port in ports))

    for port in ports * ORDERS_PER_SERVER:
        post_order(port)
    wait_until(lambda: sum(server.log.count("Thank you") for server in servers) == ORDERS_PER_SERVER * server_count)
    for server in servers:
        server.stop()

    for server in servers:
        assert "Application shutdown complete" in server.log
        assert "Traceback" not in server.log


def test_commands_example_passes_stoker_check(sqlite_project):
    completed = sqlite_project.run_cli("check", EXAMPLES_DIRECTORY / "commands/stoker.toml")

    assert "2 jobs, 2 schedules" in completed.stdout
