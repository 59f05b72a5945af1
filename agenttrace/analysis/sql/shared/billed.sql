-- Each call's tokens as a provider bills them, and its rates, which are null where it has no price.
-- Without the provider's counts, a token is read if it was last used within the TTL, and is written
-- otherwise. Where that cannot be told either, nothing is cached. Whatever keeps a block cached
-- keeps all those before it.
WITH warm AS (
    SELECT
        request_index,
        max(start_block + blocks) FILTER (gap_s <= 300) AS blocks_5m,
        max(start_block + blocks) FILTER (gap_s <= 3600) AS blocks_1h,
        max(start_block + blocks) FILTER (gap_s IS NULL OR gap_s <= assumed_ttl_s()) AS blocks_ttl
    FROM reuses
    WHERE same_session OR getvariable('common_clock')
    GROUP BY ALL
), counted AS (
    SELECT
        *,
        cached_tokens IS NOT NULL OR cache_write_tokens IS NOT NULL AS is_reported,
        NOT is_reported AND reusable_tokens IS NOT NULL AS is_modelled,
        least(coalesce(if(is_reported, cached_tokens, blocks_ttl * block_size), 0), input_tokens)
            AS reads,
        least(if(is_modelled, input_tokens, coalesce(cache_write_tokens, 0)), input_tokens - reads)
            AS writes,
        least(coalesce(if(is_modelled AND assumed_ttl_s() > 300, writes, cache_write_1h_tokens), 0),
            writes) AS writes_1h
    FROM chosen LEFT JOIN warm USING (request_index)
    WHERE input_tokens IS NOT NULL
)
SELECT
    grp, request_index, input_tokens, is_reported, reads, writes, writes_1h,
    time_us IS NOT NULL AND reusable_tokens IS NOT NULL AS has_timed_prefix,
    least(coalesce(blocks_5m * block_size, 0), input_tokens) AS within_5m,
    least(coalesce(blocks_1h * block_size, 0), input_tokens) AS within_1h,
    {'input': input, 'read': read, 'write_5m': write_5m, 'write_1h': write_1h} AS rate,
    output * coalesce(output_tokens, 0) / 1e6 AS output_usd
FROM counted LEFT JOIN prices
    ON prices.model IS NOT DISTINCT FROM counted.model
    AND prices.speed IS NOT DISTINCT FROM counted.speed
    AND prices.service_tier IS NOT DISTINCT FROM counted.service_tier
    AND prices.period IS NOT DISTINCT FROM price_period(start_time)
    AND input_tokens > above_tokens AND input_tokens <= up_to_tokens
