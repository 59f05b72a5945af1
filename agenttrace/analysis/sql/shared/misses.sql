-- Providers cache in steps of up to 1,024 tokens, so a smaller loss is a miss only if it is over
-- half of what was expected.
WITH short AS (
    SELECT
        follow_ups.*, reads, writes, writes_1h, rate,
        least(previous_tokens, follow_ups.input_tokens) AS expected_tokens,
        expected_tokens - reads AS lost_tokens
    FROM follow_ups JOIN billed USING (request_index)
    WHERE lost_tokens > least(1024, expected_tokens / 2)
), tools AS (
    SELECT
        request_index AS previous_index,
        slowest_tool(tool, elapsed_s) AS after_tool,
        bool_or(tool IN ('ToolSearch', 'tool_search')) AS loaded_tools
    FROM tool_calls
    WHERE request_index IN (SELECT previous_index FROM short)
    GROUP BY ALL
)
SELECT
    grp, request_index, session_index, after_tool, lost_tokens,
    input_tokens - previous_tokens AS growth_tokens,
    (time_us - previous_us) / 1e6 AS gap_s,
    coalesce(getvariable('ttl_s'), stated_ttl_s, assumed_ttl_s()) AS ttl_s,
    CASE
        WHEN switched_model THEN 'model switch'
        WHEN compacted OR input_tokens < previous_tokens / 2 THEN 'compaction'
        -- A cache that still had most of the prompt has outlived a lifetime that was only assumed.
        WHEN gap_s > ttl_s AND (stated_ttl_s IS NOT NULL OR lost_tokens > reads) THEN 'expiry'
        WHEN loaded_tools THEN 'tools changed'
        ELSE 'edit or eviction'
    END AS inferred_cause,
    CASE
        WHEN cache_miss_reason = 'model_changed' THEN 'model switch'
        WHEN cache_miss_reason = 'tools_changed' THEN 'tools changed'
        WHEN cache_miss_reason = 'system_changed' THEN 'system prompt changed'
        WHEN cache_miss_reason = 'messages_changed' AND inferred_cause <> 'compaction'
            THEN 'messages changed'
        ELSE inferred_cause
    END AS cause,
    -- Had the lost tokens been read, they would not have been written.
    greatest(writes - lost_tokens, 0) AS needed_writes,
    input_cost(input_tokens, reads, writes, writes_1h, rate) - input_cost(
        input_tokens, expected_tokens, needed_writes,
        writes_1h * needed_writes / greatest(writes, 1), rate
    ) AS lost_usd
FROM short
JOIN (SELECT request_index, cache_miss_reason FROM requests) USING (request_index)
LEFT JOIN tools USING (previous_index)
