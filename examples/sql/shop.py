"""A shop's SQLite database, in which orders and stock differ every day."""

import os
import random
import sqlite3
from datetime import UTC, date, datetime, timedelta

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, region TEXT, is_test INTEGER);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, stock INTEGER);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, day TEXT, customer_id INTEGER, product_id INTEGER, total REAL,
    status TEXT -- paid, refunded or cancelled
);
CREATE VIEW daily_revenue AS
    SELECT day, round(sum(total), 2) AS revenue FROM orders WHERE status = 'paid' GROUP BY day;
"""
PRODUCTS = ("kettle", "lamp", "rug", "stool", "teapot", "vase")
REGIONS = ("north", "south", "east", "west")
STATUSES = ("paid",) * 8 + ("refunded", "cancelled")


def get_current_date() -> date:
    """Return the date in SHOP_DAY, or else the current date in UTC."""
    configured_day = os.getenv("SHOP_DAY")
    return date.fromisoformat(configured_day) if configured_day else datetime.now(UTC).date()


def open_database() -> sqlite3.Connection:
    """Build a read-only, in-memory database with the orders of the last 60 days."""
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA)
    customers = [(index, REGIONS[index % 4], index % 25 == 0) for index in range(200)]
    db.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
    stock_rng = random.Random(str(get_current_date()))
    products = [(index, name, stock_rng.randrange(40)) for index, name in enumerate(PRODUCTS)]
    db.executemany("INSERT INTO products VALUES (?, ?, ?)", products)
    for days_ago in range(60):
        day = str(get_current_date() - timedelta(days=days_ago))
        order_rng = random.Random(day)
        for _ in range(order_rng.randint(20, 40)):
            customer_id = order_rng.randrange(200)
            product_id = order_rng.randrange(len(PRODUCTS))
            total = order_rng.randint(900, 12000) / 100
            order = day, customer_id, product_id, total, order_rng.choice(STATUSES)
            db.execute("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?, ?)", order)
    db.commit()
    db.execute("PRAGMA query_only = ON")
    return db
