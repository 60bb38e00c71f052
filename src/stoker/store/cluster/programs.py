"""Detects two unrelated programs that use one database under the default app name."""

import msgspec
from msgspec import Struct

from stoker.errors import ConfigurationError
from stoker.store.sql.dialect import to_json
from stoker.store.store import Store

_MIN_MATCHING_TRAITS = 2
_MAX_JOB_NAMES_IN_MESSAGE = 5


class Fingerprint(Struct, frozen=True):
    """Traits that identify a program.

    A deploy, a move or an edit changes some of the traits. An unrelated program shares at most one.
    """

    host: str
    path: str  # The file that creates the app.
    module: str
    job_names: frozenset[str]
    code_hashes: frozenset[str]  # One hash for each job's function.

    def is_same_program(self, other: Fingerprint) -> bool:
        shared_name_count = len(self.job_names & other.job_names)
        has_same_location = self.host == other.host and self.path == other.path
        has_same_module = self.module == other.module
        shares_most_names = 2 * shared_name_count > min(len(self.job_names), len(other.job_names))
        shares_code = not self.code_hashes.isdisjoint(other.code_hashes)
        return sum([has_same_location, has_same_module, shares_most_names, shares_code]) >= _MIN_MATCHING_TRAITS


def register_program(store: Store, app: str, fingerprint: Fingerprint, is_named: bool) -> None:
    """Store the fingerprint of the program that runs as `app`.

    Raises:
        ConfigurationError: `is_named` is false, and a different program is registered as `app`.
    """
    fingerprint_json = to_json(fingerprint)
    with store.connection.transaction() as transaction:
        sql = transaction.dialect
        transaction.upsert("programs", {"app": app, "fingerprint": fingerprint_json}, key=["app"])
        ((registered_json,),) = transaction.query(
            t"SELECT fingerprint FROM stoker.programs WHERE app = {app} {sql.for_update()}"
        )
        registered = msgspec.json.decode(registered_json, type=Fingerprint)
        if not is_named and not fingerprint.is_same_program(registered):
            job_names = ", ".join(sorted(registered.job_names)[:_MAX_JOB_NAMES_IN_MESSAGE])
            raise ConfigurationError(
                f"another program with no app name uses this database: {registered.path} on {registered.host}, with "
                f"the jobs {job_names}. The two would run each other's jobs, so name this one: Stoker(name=...). "
                f'If it is the same program, pass name="{app}".'
            )
        transaction.update("programs", {"fingerprint": fingerprint_json}, where=t"app = {app}")
