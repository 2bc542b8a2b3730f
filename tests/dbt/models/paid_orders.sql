select id, customer, day, amount from {{ ref('orders') }} where paid
