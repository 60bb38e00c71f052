"""A script that holds the SQLite write lock almost continuously. Arguments: transaction seconds, process count."""

import os
import sys
import time

from stoker import Stoker
from stoker.store.backends.sqlite.managed_connection import ManagedConnection
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

if __name__ == "__main__":
    connection = ManagedConnection(config.url.removeprefix("sqlite:///"), time.time, on_connect=lambda driver: None)
    transaction_seconds = float(sys.argv[1])
    process_count = int(sys.argv[2])
    while True:
        with connection.transaction(60) as driver:
            driver.execute("INSERT INTO commits VALUES (?)", (os.getpid(),))
            # Sleeping simulates a slow disk, and saturates the lock without using the processor.
            time.sleep(transaction_seconds)
        if process_count > 1:
            time.sleep(0.002)  # Lets another process acquire the lock.
