-- The causes are in the order of cache_breaks.
WITH sums AS (
    SELECT
        grp, cause, session_index,
        count(*) AS misses, sum(lost_tokens) AS lost_tokens, sum(lost_usd) AS lost_usd
    FROM misses
    GROUP BY ALL
), ranked AS (
    SELECT
        *,
        coalesce(sum(lost_usd) OVER of_cause, 0) AS cause_usd,
        sum(lost_tokens) OVER of_cause AS cause_tokens,
        row_number() OVER (of_cause ORDER BY lost_usd DESC, lost_tokens DESC, session_index) AS place
    FROM sums
    WINDOW of_cause AS (PARTITION BY grp, cause)
)
SELECT grp, cause, session_id, tenant, misses, lost_tokens, lost_usd
FROM ranked JOIN sessions USING (session_index)
WHERE place <= 5
ORDER BY grp, cause_usd DESC, cause_tokens DESC, cause, place
