models:
  - name: paid_orders
    description: Orders that were paid for
    columns:
      - name: customer
        data_tests:
          - relationships:
              arguments: {to: ref('customers'), field: customer}
  - name: customers
    description: Each customer's total
    columns:
      - name: customer
        description: The customer's name
        data_tests: [unique, not_null]
  - name: daily_sales
    columns:
      - name: day
        data_tests: [unique]
