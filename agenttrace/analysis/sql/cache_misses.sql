SELECT
    misses.grp, request_id, session_id, cause, lost_tokens, lost_usd,
    tenant, agent, model, start_time, start_time::DATE::VARCHAR AS day,
    trigger, after_tool, gap_s, growth_tokens, ttl_s, cache_miss_reason, inferred_cause
FROM misses JOIN requests USING (request_index)
ORDER BY lost_usd DESC, lost_tokens DESC, request_index
