-- The tool calls of the same sessions, on the same clock.
WITH pictured AS (
    SELECT
        request_index, start_us AS request_start_us, duration_s,
        time_us - min(time_us) OVER (PARTITION BY session_id) AS offset_us
    FROM chosen
    WHERE session_id IN (SELECT unnest(getvariable('pictured')))
)
SELECT
    session_id, request_id, tool, command, status,
    (offset_us + coalesce(start_us - request_start_us, duration_s * 1e6, 0)) / 1e6 AS start_s,
    coalesce(elapsed_s, censored_s) AS elapsed_s
FROM pictured JOIN tool_calls USING (request_index)
ORDER BY request_index, start_s, tool
