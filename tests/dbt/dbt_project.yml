name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  +persist_docs: {relation: true, columns: true}

seeds:
  shop:
    orders:
      +column_types: {amount: "decimal(8,2)"}
