SELECT grp, request_id, session_id, tenant, model, start_time, usd
FROM chosen LEFT JOIN costs USING (request_index)
ORDER BY request_index
