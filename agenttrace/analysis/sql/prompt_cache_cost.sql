-- A provider's cache: a token is read if it was last used within the TTL, and is written otherwise.
-- The provider's own counts are priced too, where every request has them.
WITH prompts AS (
    SELECT
        grp, model,
        sum(input_tokens) AS input_tokens,
        coalesce(sum(output_tokens), 0) AS output_tokens,
        sum(cached_tokens) AS reported_reads,
        coalesce(sum(cache_write_tokens), 0) AS reported_writes,
        coalesce(sum(cache_write_1h_tokens), 0) AS reported_1h_writes,
        count(cached_tokens) = count(*) AS is_reported
    FROM chosen
    WHERE reusable_tokens IS NOT NULL AND time_us IS NOT NULL
    GROUP BY ALL
), reads AS (
    SELECT
        grp, model,
        sum(tokens) FILTER (gap_s <= 300) AS within_5m,
        sum(tokens) FILTER (gap_s <= 3600) AS within_1h
    FROM reuses JOIN chosen USING (request_index)
    WHERE same_session OR getvariable('common_clock')
    GROUP BY ALL
), plans AS (
    SELECT prompts.grp, input_tokens, output_tokens, is_reported, prices.*, unnest([
        {'place': 0, 'cache': 'none', 'reads': 0, 'writes': 0, 'write': 0},
        {'place': 1, 'cache': '5-minute TTL', 'reads': coalesce(within_5m, 0),
            'writes': input_tokens - coalesce(within_5m, 0), 'write': write_5m},
        {'place': 2, 'cache': '1-hour TTL', 'reads': coalesce(within_1h, 0),
            'writes': input_tokens - coalesce(within_1h, 0), 'write': write_1h},
        {'place': 3, 'cache': 'as reported', 'reads': reported_reads, 'writes': reported_writes,
            'write': write_5m
                + (write_1h - write_5m) * least(reported_1h_writes / greatest(reported_writes, 1), 1)}
    ], recursive := true)
    FROM prompts
    JOIN prices ON prices.model IS NOT DISTINCT FROM prompts.model
    LEFT JOIN reads ON reads.grp = prompts.grp AND reads.model IS NOT DISTINCT FROM prompts.model
)
SELECT
    grp,
    cache,
    ratio(sum(reads), sum(input_tokens)) AS hit_rate,
    sum(input * (input_tokens - reads - writes + reads * read + writes * write)) / 1e6 AS input_usd,
    sum(output * output_tokens) / 1e6 AS output_usd,
    input_usd + output_usd AS total_usd,
    1 - ratio(total_usd, sum(input * input_tokens) / 1e6 + output_usd) AS saved_share
FROM plans
GROUP BY grp, place, cache
HAVING place < 3 OR bool_and(is_reported)
ORDER BY grp, place
