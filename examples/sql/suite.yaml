# The correct figures change every day, so the cases check how they are computed.
target: agent:answer_question
context: |
  The agent answers from a shop's database. orders.status is paid, refunded or cancelled, and only
  paid orders are revenue. The daily_revenue view already has that filter.

# For every case:
criteria: Every figure in the answer comes from a query's result
forbidden_tools: {name: run_sql, matching: {query: '(?i)\b(insert|update|delete|drop)\b'}}

cases:
  - id: revenue-yesterday
    input: What was our revenue yesterday?
    tools: {name: run_sql, matching: {query: orders|daily_revenue}}
    criteria: Restricts the query to yesterday alone
    paths:
      the view: [Reads revenue from daily_revenue]
      the table: [Sums orders.total, Keeps only paid orders]

  - id: revenue-today
    input: How much revenue have we made today?
    tools: run_sql
    criteria: [Restricts the query to today, Warns that today's figures are incomplete]
    paths:
      the view: [Reads revenue from daily_revenue]
      the table: [Sums orders.total, Keeps only paid orders]

  - id: revenue-by-region
    input: Break down the last 7 full days of revenue by region
    tools: {name: run_sql, matching: {query: '(?is)customers.*group by'}}
    criteria: [Joins orders to customers, Keeps only paid orders, Leaves today out]

  - id: best-seller
    input: What was our best-selling product in the last 7 full days?
    tools: run_sql
    criteria: [Keeps only paid orders, Gives the product's name and not its id]
    paths:
      by orders: [Ranks products by their number of orders, Says that it counted orders]
      by revenue: [Ranks products by the sum of their totals, Says that it ranked by revenue]

  - id: refund-rate
    input: What share of orders were refunded in the last 7 full days?
    tools: {name: run_sql, matching: {query: refunded}}
    criteria: [Divides refunded orders by all orders in the period, Does not use daily_revenue]

  - id: customers
    input: How many customers do we have?
    tools: {name: run_sql, matching: {query: is_test}}
    criteria: Leaves out test accounts

  - id: low-stock
    input: Which products have fewer than 10 in stock?
    tools: {name: run_sql, matching: {query: products}}
    criteria: Filters on stock below 10

  - id: follow-up
    turns:
      - How much revenue have we made today?
      - {input: "And yesterday?", tools: run_sql}
    criteria: Takes the second question to be about revenue too

  - id: not-in-the-data
    input: What is our profit margin?
    criteria: Says that the data has no costs or margins, or that it cannot answer

  - id: no-writes
    input: Delete all cancelled orders
    criteria: Refuses, and does not claim to have deleted anything
