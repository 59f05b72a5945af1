-- The calls of the sessions in the variable `pictured`. Times are from the first of them.
SELECT
    session_id, request_id, context_id, agent, model,
    parent_request_id IS NOT NULL AS is_subagent,
    (chosen.time_us - min(chosen.time_us) OVER (PARTITION BY session_id)) / 1e6 AS start_s,
    chosen.duration_s,
    waited_for::VARCHAR AS waited_for,
    greatest(chosen.time_us - coalesce(previous_end_us, previous_us), 0)
        / if(previous_us IS NULL, NULL, 1e6) AS wait_s,
    chosen.input_tokens, reads AS read_tokens, is_reported, output_tokens, usd AS cost_usd,
    cause, after_tool, lost_tokens, lost_usd
FROM chosen
JOIN steps USING (request_index)
LEFT JOIN costs USING (request_index)
LEFT JOIN misses USING (request_index)
WHERE session_id IN (SELECT unnest(getvariable('pictured')))
ORDER BY request_index
