"""The web application. Serve `asgi`."""

import base64
import os
import secrets
import time
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import BaseModel
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from shop.background import app, make_preview, metrics, previews, rendered_previews
from shop.jobs import send_receipt
from shop.models import Order, Product
from shop.providers import get_session, prices
from stoker import ChannelFull

api = FastAPI(title="Shop")

# With scope="function", the commit precedes the response, so no response confirms an order that was not stored.
Session = Annotated[AsyncSession, Depends(get_session, scope="function")]
Prices = Annotated[dict[str, int], Depends(prices)]


class NewOrder(BaseModel):
    email: str
    sku: str


@api.post("/orders", status_code=201)
async def create_order(new_order: NewOrder, db: Session, yen_by_sku: Prices) -> dict[str, int]:
    sku = new_order.sku
    if sku not in yen_by_sku:
        raise HTTPException(404, "no such product")
    order = Order(email=new_order.email, sku=sku, yen=yen_by_sku[sku], placed_at=time.time())
    db.add(order)
    await db.flush()
    await send_receipt.using(tx=db).aenqueue(order.id)  # The job exists only if the order commits.
    decrement = update(Product).where(Product.sku == sku, Product.stock > 0).values(stock=Product.stock - 1)
    if await db.scalar(decrement.returning(Product.stock)) is None:
        raise HTTPException(409, "sold out")
    return {"id": order.id}


@api.post("/orders/{order_id}/payment", status_code=204)
async def pay_order(order_id: int, db: Session) -> None:
    if await db.scalar(update(Order).where(Order.id == order_id).values(paid=True).returning(Order.id)) is None:
        raise HTTPException(404, "no such order")


@api.post("/products/{sku}/preview", status_code=202)
async def request_preview(sku: str, yen_by_sku: Prices) -> None:
    if sku not in yen_by_sku:
        raise HTTPException(404, "no such product")
    try:
        previews.put_nowait(make_preview, sku)
    except ChannelFull:
        raise HTTPException(429, "too many previews are waiting", {"Retry-After": "5"}) from None


@api.get("/status")
async def get_status() -> dict[str, object]:
    return {"previews": rendered_previews, **metrics}


def is_admin(request: Request) -> bool:
    """Check HTTP Basic credentials. If SHOP_ADMIN_PASSWORD is not set, deny every request."""
    if not (password := os.environ.get("SHOP_ADMIN_PASSWORD")):
        return False
    expected = b"Basic " + base64.b64encode(f"admin:{password}".encode())
    if not secrets.compare_digest(request.headers.get("authorization", "").encode(), expected):
        raise HTTPException(401, "sign in", {"WWW-Authenticate": 'Basic realm="shop"'})
    return True


api.mount("/jobs", app.dashboard(authorize=is_admin, user=lambda request: "admin"))
asgi = app.wrap(api, delay=float(os.environ.get("SHOP_DRAIN_DELAY", 5)))
