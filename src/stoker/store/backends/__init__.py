"""The registry of backends. A new database is one package here, and one entry in `BACKENDS`.

Each package has four modules that the store's root loads on demand. Only the last may import the driver.

- `url`: `parse_url(after_scheme)`, which returns a `DatabaseUrl`.
- `transaction_adapters`: `SUPPORTED_LIBRARIES`, the types that a caller may pass as `tx`.
- `migration_scripts`: `load_scripts()` and `build_migration_sql(scripts, after_version)`.
- `backend`: `BACKEND_CLASS`, a subclass of `stoker.store.backend.Backend`.
"""

from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple


class BackendEntry(NamedTuple):
    display_name: str
    package_name: str
    schemes: tuple[str, ...]
    example_url: str
    extra: str | None = None  # The extra that installs `driver_modules`.
    driver_modules: tuple[str, ...] = ()


# The keys are the values of `DatabaseUrl.dialect`.
BACKENDS = {
    "sqlite": BackendEntry(
        display_name="SQLite",
        package_name="sqlite",
        schemes=("sqlite",),
        example_url="sqlite:///path/to/file.db",
    ),
    "postgresql": BackendEntry(
        display_name="PostgreSQL",
        package_name="postgres",
        schemes=("postgresql", "postgres"),
        example_url="postgresql://user:password@host/database",
        extra="postgres",
        driver_modules=("psycopg",),
    ),
    "mysql": BackendEntry(
        display_name="MySQL",
        package_name="mysql",
        schemes=("mysql", "mariadb"),
        example_url="mysql://user:password@host/database",
        extra="mysql",
        driver_modules=("pymysql",),
    ),
}


@cache
def load_backend_module(
    dialect: str, module_name: Literal["url", "transaction_adapters", "migration_scripts", "backend"]
) -> Any:
    return import_module(f"{__name__}.{BACKENDS[dialect].package_name}.{module_name}")
