"""`stoker batches`."""


def test_listing_includes_batch_name(sqlite_project, sqlite_shop):
    sqlite_shop.ship.using(batch="spring").enqueue(1)

    assert "spring" in sqlite_project.run_cli("batches").stdout
