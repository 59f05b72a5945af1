WITH sums AS (
    SELECT
        chosen.grp, chosen.session_index,
        sum(usd) AS cost_usd,
        count(*) AS requests,
        sum(input_tokens) AS input_tokens,
        if(count(coalesce(cached_tokens, reusable_tokens)) > 0, count(cause), NULL) AS found,
        if(found = 0 AND cost_usd IS NOT NULL, 0, sum(lost_usd)) AS found_usd
    FROM chosen LEFT JOIN costs USING (request_index) LEFT JOIN misses USING (request_index)
    GROUP BY chosen.grp, chosen.session_index
)
SELECT
    grp, session_id, tenant, cost_usd, sums.requests, input_tokens,
    -- A recovered session ends where its prefix breaks, so it can show no miss.
    if(recovered, NULL, found) AS misses,
    if(recovered, NULL, found_usd) AS lost_usd
FROM sums JOIN sessions USING (session_index)
WHERE input_tokens IS NOT NULL
QUALIFY row_number() OVER (
    PARTITION BY grp ORDER BY cost_usd DESC, input_tokens DESC, session_index
) <= 100
ORDER BY grp, cost_usd DESC, input_tokens DESC, session_index
