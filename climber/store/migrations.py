"""The store's format, as an ordered list of migrations. A released one is never edited: add another.

Tables live in the `internal` schema. The views in `main` are the public contract.
"""

from importlib.resources import files

from duckdb import CatalogException, DuckDBPyConnection, Error

from climber.errors import ClimberError


def _sql(*names: str) -> str:
    return "\n".join((files("climber.store") / "schema" / f"{name}.sql").read_text("utf-8") for name in names)


# Entry n takes a store from format version n to n + 1.
MIGRATIONS = [
    _sql("1_cases", "1_runs", "1_nights", "1_analysis"),
    _sql(
        "2_holdout",
        "2_nights",
        "2_steps",
        "2_diagnoses",
        "2_clusters",
        "2_replies",
        "2_findings",
        "2_give_ups",
        "2_rules",
    ),
    _sql(
        "3_shown",
        "3_sealed",
        "3_suite",
        "3_agents",  # It defines the view `runs`, so any other change to that view belongs in it.
        "3_labels",
    ),
]


def is_current(connection: DuckDBPyConnection) -> bool:
    return _version(connection) == len(MIGRATIONS)


def migrate(connection: DuckDBPyConnection) -> None:
    """Brings the store up to date, one transaction for each version."""
    for version in range(_version(connection), len(MIGRATIONS)):
        connection.begin()
        try:
            connection.execute("CREATE SCHEMA IF NOT EXISTS internal")
            connection.execute(MIGRATIONS[version])
            connection.execute(f"CREATE OR REPLACE TABLE internal.format AS SELECT {version + 1} AS version")
            connection.commit()
        except Error as error:
            raise ClimberError(
                f"The store could not be brought to format version {version + 1}, and is left as it was at "
                f"version {version}: {error}"
            ) from error


def _version(connection: DuckDBPyConnection) -> int:
    try:
        version: int = connection.execute("SELECT version FROM internal.format").fetchall()[0][0]
    except CatalogException:
        return 0
    if version > len(MIGRATIONS):
        raise ClimberError(
            f"The store has format version {version}, and this Climber reads up to {len(MIGRATIONS)}. "
            "Upgrade Climber."
        )
    return version
