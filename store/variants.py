"""The variants that users have added. A run's plan holds its own copy of each one that it uses."""

import time

from pawbench_mcp.store.database import Store, Transaction
from pawbench_mcp.tasks.model.harness import Variant


async def save_variant(store: Store, variant: Variant) -> None:
    async with store.transaction() as transaction:
        await write_variant(transaction, variant)


async def write_variant(transaction: Transaction, variant: Variant) -> None:
    """Make this the version that the variant's name stands for. Earlier versions are kept."""
    await transaction.execute(
        """INSERT OR REPLACE INTO variants (name, version, definition, added_at)
           VALUES (?1, ?2, ?3, coalesce((SELECT min(added_at) FROM variants WHERE version = ?2), ?4))""",
        [variant.name, variant.version, variant.model_dump_json(exclude_defaults=True), time.time()],
    )


async def load_variant(store: Store, name: str, version: str = "") -> Variant | None:
    """Load this version, or else the latest one."""
    found = await store.rows(
        "SELECT definition FROM variants WHERE name = ? AND ? IN ('', version) ORDER BY number DESC LIMIT 1",
        [name, version],
    )
    return Variant.model_validate_json(found[0][0]) if found else None


async def load_variant_times(store: Store) -> dict[str, float]:
    """When each version was first added, where that is known."""
    found = await store.rows("SELECT version, added_at FROM variants WHERE added_at IS NOT NULL")
    return {row[0]: row[1] for row in found}


async def load_variant_versions(store: Store) -> dict[str, list[str]]:
    """Each variant's versions by its name, latest first."""
    versions: dict[str, list[str]] = {}
    for name, version in await store.rows("SELECT name, version FROM variants ORDER BY name, number DESC"):
        versions.setdefault(name, []).append(version)
    return versions
