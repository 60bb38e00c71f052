"""The dependencies of routes and jobs. Each request and each run gets its own session from `get_session`."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from functools import partial

from fastapi import Depends
from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, create_async_engine

from shop.models import Base, Product
from stoker import JobGroup

DATABASE_URL = os.environ.get("SHOP_URL", "sqlite+aiosqlite:///shop.db")
services = JobGroup()

type Mailer = Callable[[str, str], object]


async def connect(url: str) -> AsyncIterator[AsyncEngine]:
    engine = create_async_engine(url)
    async with AsyncSession(engine) as db, db.begin():
        if engine.dialect.name == "postgresql":  # Serializes the schema creation of concurrent instances.
            await db.execute(text("SELECT pg_advisory_xact_lock(1)"))
        connection = await db.connection()
        await connection.run_sync(Base.metadata.create_all)
        if not await db.scalar(select(func.count(Product.sku))):
            db.add_all([Product(sku="kettle", yen=4800, stock=20), Product(sku="teapot", yen=3200, stock=6)])
    yield engine
    await engine.dispose()


@services.service
async def database() -> AsyncIterator[AsyncEngine]:
    async for engine in connect(DATABASE_URL):
        yield engine


@services.service
async def prices(engine: AsyncEngine = Depends(database)) -> dict[str, int]:
    """Prices in yen by SKU: a cache that is loaded before the first request is served."""
    async with AsyncSession(engine) as db:
        return {product.sku: product.yen for product in await db.scalars(select(Product))}


async def get_session(engine: AsyncEngine = Depends(database)) -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine) as db, db.begin():
        yield db


def get_mailer() -> Mailer:
    """Return a mailer that logs each message instead of sending it."""
    return partial(logging.getLogger("shop.mail").warning, "to %s: %s")
