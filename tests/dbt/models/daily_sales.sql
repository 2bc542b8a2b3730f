{{ config(materialized='incremental', unique_key='day', dist='all', sort='day') }}

select day, sum(amount) as amount from {{ ref('paid_orders') }}
{% if is_incremental() %}
where day >= (select max(day) from {{ this }})
{% endif %}
group by day
