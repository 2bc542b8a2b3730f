{{ config(materialized='table', dist='customer', sort=['first_day', 'customer']) }}

select customer, min(day) as first_day, sum(amount) as spent from {{ ref('paid_orders') }} group by customer
