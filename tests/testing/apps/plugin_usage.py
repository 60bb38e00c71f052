"""A user's test module, which runs in its own pytest process with `plugin_app.py` as `shop`."""


def test_harness_runs_job(stoker_harness):
    import shop

    handle = shop.return_seven.enqueue()

    stoker_harness.run()

    assert handle.result(0) == 7
