"""The third of the further queries that was kept aside, to show whether speed carries over."""

from benchmarks.queries_model import COPY, Query

QUERIES = [
    Query(
        "sparse_filter",
        """select coupon, count(*) as uses, max(revenue) as largest from weblog
        where coupon is not null and revenue is not null and load_ms is null group by coupon""",
    ),
    Query(
        "plain_keys",
        """select client_ip, count(*) as views, sum(bytes_sent) as sent from weblog group by client_ip
        order by sent desc, client_ip limit 25""",
    ),
    Query(
        "several_distincts",
        """select browser, count(distinct search_phrase) as phrases, count(distinct client_ip) as addresses
        from weblog group by browser""",
    ),
    Query(
        "like_and_not_like",
        """select country, min(title) as first_title, count(*) as views from weblog
        where title ilike '%mo%ra%' and url not like '%utm%' group by country""",
    ),
    Query(
        "regex_replace",
        """select regexp_replace(search_phrase, '[aeiou]+', '') as skeleton, count(*) as searches from weblog
        where search_phrase <> '' group by 1 order by searches desc, skeleton limit 20""",
    ),
    Query(
        "sections_by_month",
        """select split_part(url, '/', 4) as site_section, extract(month from event_date) as month_number,
        sum(case when is_refresh then 0 when status in (200, 304) then 2 else 1 end) as score
        from weblog group by 1, 2""",
    ),
    Query(
        "visit_spans",
        """select datediff(day, first_seen, last_seen) as span, count(*) as users from (
        select min(event_time) as first_seen, max(event_time) as last_seen from weblog group by user_id) u
        group by 1""",
    ),
    Query(
        "sorted_wide_result",
        """select event_id, event_time, url, title, referrer, country, browser, revenue, scroll_depth
        from weblog where device = 'television' order by event_time desc, event_id""",
    ),
    Query(
        "integer_groups",
        """select batch, sum(grade) as grades, sum(faults) as all_faults, sum(reading) as total from readings
        group by batch""",
    ),
    Query(
        "percentile",
        """select model, percentile_cont(0.95) within group (order by reading) as high from readings
        group by model""",
    ),
    Query(
        "distinct_rows",
        "select distinct model, station, grade, faults from readings where reading < 50",
    ),
    Query(
        "running_total",
        """select purchase_id, sum(quantity) over (partition by product_id order by purchase_id
        rows between unbounded preceding and current row) as so_far from purchases""",
    ),
    Query(
        "star_join",
        """select city, category, segment, sum(price) as sales from purchases p
        join shops s on p.shop_id = s.shop_id join products d on p.product_id = d.product_id
        join buyers b on p.buyer_id = b.buyer_id where joined >= date '2021-01-01' and weight < 10
        group by city, category, segment""",
    ),
    Query(
        "left_join_two_keys",
        """select b.buyer_id, count(purchase_id) as at_home from buyers b
        left join purchases p on p.buyer_id = b.buyer_id and p.shop_id = b.home_shop_id
        group by b.buyer_id""",
    ),
    Query(
        "semi_and_anti_join",
        """select count(*) as bought, sum(price) as sales from purchases p
        where exists (select 1 from payments m where m.purchase_id = p.purchase_id and fee > 2.5)
        and sku not in (select sku from products where weight > 20)""",
    ),
    Query(
        "above_own_mean",
        """select plant, count(*) as high from readings r
        join (select sensor, avg(reading) as mean from readings group by sensor) m on r.sensor = m.sensor
        where reading > 1.5 * mean group by plant""",
    ),
    Query(
        "update_from",
        f"""update {COPY} set shop_id = b.home_shop_id from buyers b
        where {COPY}.buyer_id = b.buyer_id and b.segment = 'segment5'""",
        changes="purchases",
    ),
    Query(
        "delete_by_subquery",
        f"delete from {COPY} where purchase_id in (select purchase_id from purchases where price < 20)",
        changes="payments",
    ),
]
