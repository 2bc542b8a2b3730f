"""The further queries that are run by default, and may be profiled and tuned for."""

from benchmarks.queries_model import COPY, Query

QUERIES = [
    Query("filter_count", "select count(*) from weblog where status = 404 and screen_width > 1000"),
    Query(
        "plain_totals",
        "select sum(bytes_sent), avg(scroll_depth), min(client_ip), max(event_id) from weblog",
    ),
    Query(
        "plain_lookup",
        "select event_id, request_id from weblog where request_id between 'r4000' and 'r4001'",
    ),
    Query(
        "null_heavy",
        """select campaign_id, count(coupon) as coupons, count(load_ms) as timed,
        sum(coalesce(revenue, 0)) as earned from weblog group by campaign_id""",
    ),
    Query("distinct_users", "select count(distinct user_id) from weblog"),
    Query(
        "distinct_per_group",
        """select region_id, count(distinct user_id) as users, count(*) as views from weblog
        group by region_id order by users desc, region_id limit 10""",
    ),
    Query(
        "top_urls",
        "select url, count(*) as views from weblog group by url order by views desc, url limit 10",
    ),
    Query(
        "top_user_phrases",
        """select user_id, search_phrase, count(*) as views from weblog group by user_id, search_phrase
        order by views desc, user_id, search_phrase limit 10""",
    ),
    Query(
        "site_dashboard",
        """select title, count(*) as views from weblog
        where site_id = 3 and event_date between date '2024-02-01' and date '2024-02-14' and not is_refresh
        group by title order by views desc, title limit 10""",
    ),
    Query("like", "select count(*) from weblog where url like '%/forum/%ka%'"),
    Query(
        "regex_filter",
        """select device, count(*) as views from weblog where url ~ '/(shop|travel)/[a-m][a-z]+-.*id=[0-9]*7$'
        group by device""",
    ),
    Query(
        "regex_hosts",
        """select regexp_substr(referrer, '[a-z]+[.]example') as host, count(*) as views,
        sum(length(referrer)) as characters from weblog where referrer is not null group by 1""",
    ),
    Query(
        "per_minute",
        """select date_trunc('minute', event_time) as started, count(*) as views, sum(bytes_sent) as sent
        from weblog group by 1""",
    ),
    Query(
        "weekday_hours",
        """select extract(dow from event_time) as day_of_week, extract(hour from event_time) as hour_of_day,
        count(*) as views from weblog group by 1, 2""",
    ),
    Query(
        "case_buckets",
        """select case when load_ms is null then 'unknown' when load_ms < 300 then 'fast'
        when load_ms < 1000 then 'fair' else 'slow' end as speed,
        sum(case when status >= 400 then 1 else 0 end) as failures,
        sum(case when device = 'phone' then bytes_sent else 0 end) as phone_bytes from weblog group by 1""",
    ),
    Query(
        "top_wide_rows",
        "select * from weblog where search_phrase <> '' order by bytes_sent desc, event_id limit 20",
    ),
    Query("wide_result", "select * from weblog where status = 404"),
    Query(
        "window_lag",
        """select count(*) from (select region_id,
        lag(region_id) over (partition by user_id order by event_time, event_id) as previous from weblog) v
        where previous <> region_id""",
    ),
    Query("few_groups", "select plant, sum(grade) as grades from readings group by plant"),
    Query(
        "two_string_keys",
        "select plant, model, sum(grade) as grades, avg(reading) as mean from readings group by plant, model",
    ),
    Query(
        "many_groups",
        """select sensor, max(grade) - min(faults) as spread, avg(reading) as mean from readings
        group by sensor""",
    ),
    Query(
        "six_keys",
        """select plant, model, sensor, line, station, batch, sum(reading) as total, count(*) as taken
        from readings group by plant, model, sensor, line, station, batch""",
    ),
    Query(
        "median",
        """select line, station, median(reading) as middle, stddev_samp(reading) as deviation from readings
        group by line, station""",
    ),
    Query(
        "window_top_two",
        """select batch, reading from (select batch, reading,
        row_number() over (partition by batch order by reading desc) as place from readings) r
        where place <= 2""",
    ),
    Query("sort_numbers", "select reading, batch from readings order by reading, batch"),
    Query("sort_strings", "select sensor, plant, faults from readings order by sensor, plant desc, faults"),
    Query(
        "join_small",
        """select city, sum(price * quantity) as sales from purchases p
        join shops s on p.shop_id = s.shop_id group by city""",
    ),
    Query(
        "join_string_key",
        """select category, sum(weight * quantity) as shipped from purchases p
        join products d on p.sku = d.sku group by category""",
    ),
    Query(
        "join_large",
        """select method, sum(fee) as fees, sum(price) as sales from purchases p
        join payments m on p.purchase_id = m.purchase_id group by method""",
    ),
    Query(
        "left_join_rows",
        """select purchase_id, price, buyer_name, joined from purchases p
        left join buyers b on p.buyer_id = b.buyer_id""",
    ),
    Query(
        "full_join",
        """select count(*) as pairs, count(price) as bought, count(fee) as paid from purchases p
        full join payments m on p.purchase_id = m.purchase_id""",
    ),
    Query(
        "semi_join",
        """select segment, count(*) as buyer_count from buyers
        where buyer_id in (select buyer_id from purchases where quantity > 17) group by segment""",
    ),
    Query(
        "anti_join",
        """select shop_id, count(*) as unpaid from purchases p
        where not exists (select 1 from payments m where m.purchase_id = p.purchase_id) group by shop_id""",
    ),
    Query("update", f"update {COPY} set quantity = quantity + 1 where shop_id < 20", changes="purchases"),
    Query("delete", f"delete from {COPY} where quantity > 17", changes="purchases"),
    Query(
        "merge",
        f"""merge into {COPY} using (select purchase_id, quantity from purchases where shop_id < 20) p
        on {COPY}.purchase_id = p.purchase_id when matched then update set fee = p.quantity
        when not matched then insert values (p.purchase_id, 'invoice', 0)""",
        changes="payments",
    ),
]
