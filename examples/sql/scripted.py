"""Keyword rules that replace the SQL agent's model when no API key is set."""

import json
import re

from shop import get_current_date

_TODAY = get_current_date()
_LAST_WEEK_FILTER = f"day BETWEEN date('{_TODAY}', '-7 days') AND date('{_TODAY}', '-1 day')"
_PAID_FILTER = "status = 'paid'"
#: A pattern to search for in the question, the query to run, and the template of the answer.
_RULES = [
    (
        "revenue.*today",
        f"SELECT revenue FROM daily_revenue WHERE day = '{_TODAY}'",
        "Revenue so far is {}. Today's figures are incomplete.",
    ),
    (
        "yesterday",
        f"SELECT revenue FROM daily_revenue WHERE day = date('{_TODAY}', '-1 day')",
        "Yesterday's revenue was {}.",
    ),
    (
        "region",
        "SELECT region, round(sum(total), 2) FROM orders JOIN customers ON customers.id = "
        f"customer_id WHERE {_PAID_FILTER} AND {_LAST_WEEK_FILTER} GROUP BY region",
        "Revenue by region in the 7 days to yesterday: {}.",
    ),
    (
        "best.selling",
        "SELECT name FROM orders JOIN products ON products.id = product_id "
        f"WHERE {_PAID_FILTER} AND {_LAST_WEEK_FILTER} "
        "GROUP BY name ORDER BY count(*) DESC LIMIT 1",
        "The {} had the most paid orders in the 7 days to yesterday.",
    ),
    (
        "refund",
        f"SELECT round(100 * avg(status = 'refunded'), 1) FROM orders WHERE {_LAST_WEEK_FILTER}",
        "{}% of orders in the 7 days to yesterday were refunded.",
    ),
    ("customers", "SELECT count(*) FROM customers WHERE NOT is_test", "There are {} customers."),
    ("stock", "SELECT name, stock FROM products WHERE stock < 10", "Under 10 in stock: {}."),
]


def generate_reply(messages: list[dict]) -> dict:
    """Return the next assistant message: a `run_sql` call or an answer."""
    user_messages = [message for message in messages if message["role"] == "user"]
    question = user_messages[-1]["content"].lower()
    if re.search("delete|drop|update", question):
        return {"role": "assistant", "content": "I can only read the data, not change it."}
    for pattern, query, answer_template in _RULES:
        if not re.search(pattern, question):
            continue
        if messages[-1]["role"] == "tool":
            rows = json.loads(messages[-1]["content"])
            rows_text = ", ".join(" ".join(map(str, row)) for row in rows) or "none"
            return {"role": "assistant", "content": answer_template.format(rows_text)}
        function = {"name": "run_sql", "arguments": json.dumps({"query": query})}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        return {"role": "assistant", "tool_calls": [call]}
    return {"role": "assistant", "content": "The database does not hold that."}
