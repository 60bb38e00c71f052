"""Selects rows by a set of ids. A backlog's ids are nearly consecutive, so a range scan is faster than lookups."""

from stoker.store.sql.dialect import to_json

_MIN_RANGE_SIZE = 32
_MAX_GAP_RATIO = 0.25


def build_id_condition(sorted_ids: list[int]) -> tuple[str, dict[str, object]]:
    """Return an SQL condition that matches exactly these ids, and its named parameters."""
    if len(sorted_ids) >= _MIN_RANGE_SIZE:
        first_id = sorted_ids[0]
        last_id = sorted_ids[-1]
        unique_ids = set(sorted_ids)
        gap_count = last_id - first_id + 1 - len(unique_ids)
        bounds: dict[str, object] = {"first_id": first_id, "last_id": last_id}
        if gap_count == 0:
            return "id BETWEEN :first_id AND :last_id", bounds
        if gap_count <= len(sorted_ids) * _MAX_GAP_RATIO:
            gaps = to_json([job_id for job_id in range(first_id, last_id) if job_id not in unique_ids])
            condition = "id BETWEEN :first_id AND :last_id AND id NOT IN (SELECT value FROM json_each(:gaps))"
            return condition, bounds | {"gaps": gaps}
    return "id IN (SELECT value FROM json_each(:ids))", {"ids": to_json(sorted_ids)}
