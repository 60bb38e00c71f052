"""`stoker queues`."""

import json


def list_paused_queues(project):
    queues = json.loads(project.run_cli("queues", "--json").stdout)
    return [queue["name"] for queue in queues if queue["paused"]]


def test_paused_queue_is_resumed_only_by_its_exact_name(project, shop):
    shop.ship.enqueue(1)
    assert project.run_cli("queues", "pause", "default").stderr == ""

    assert 'Did you mean "default"?' in project.run_cli("queues", "resume", "defualt").stderr
    assert list_paused_queues(project) == ["default"]

    project.run_cli("queues", "resume", "default")
    assert list_paused_queues(project) == []
