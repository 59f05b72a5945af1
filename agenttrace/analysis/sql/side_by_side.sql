-- A row for each request. side_by_side.py resamples them.
SELECT
    grp,
    session_index,
    first_token_s AS ttft_s,
    tpot_of(duration_s, first_token_s, output_tokens, output_exact) AS tpot_s,
    duration_s,
    -- Failed requests have no first token, so a group that drops its slow ones shows here.
    CASE WHEN EXISTS (FROM chosen WHERE first_token_s IS NOT NULL)
        THEN (first_token_s IS NULL)::DOUBLE
    END AS has_no_ttft,
    ratio(cached_tokens, input_tokens) AS cached_share,
    input_tokens::DOUBLE AS input_tokens
FROM chosen
