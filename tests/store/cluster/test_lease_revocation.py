"""A lease is either renewed or revoked, whichever reaches the database first."""


def test_revoked_lease_cannot_be_renewed(driver):
    driver.register_worker(1)

    assert driver.revoke_lease(1, heartbeat_count=0)
    assert not driver.renew_lease(1, heartbeat_count=1)


def test_lease_renewed_since_last_observation_is_not_revoked(driver):
    driver.register_worker(1)

    assert driver.renew_lease(1, heartbeat_count=1)
    assert not driver.revoke_lease(1, heartbeat_count=0)
