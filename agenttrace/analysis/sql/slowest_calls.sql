WITH slowest AS (
    SELECT grp, unnest(max_by(request_index, (duration_s, -request_index), 100)) AS request_index
    FROM chosen
    WHERE duration_s IS NOT NULL
    GROUP BY grp
)
SELECT
    grp, request_id, session_id, model, duration_s, first_token_s,
    input_tokens, cached_tokens, output_tokens
FROM slowest JOIN requests USING (request_index)
ORDER BY grp, duration_s DESC, request_index
