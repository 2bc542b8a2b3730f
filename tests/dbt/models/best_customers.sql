{{ config(bind=false) }}

select customer from {{ ref('customers') }} where spent > 10
