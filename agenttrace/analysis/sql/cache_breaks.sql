-- The four causes that any log can show have a row even where they lost nothing.
WITH causes AS (
    SELECT grp, cause, count(*) AS breaks, sum(lost_tokens) AS tokens, sum(lost_usd) AS usd
    FROM misses GROUP BY ALL
), groups AS (
    SELECT grp, count(*) AS requests FROM follow_ups GROUP BY grp
), names AS (
    SELECT grp, unnest(['expiry', 'compaction', 'model switch', 'edit or eviction']) AS cause
    FROM groups
    UNION SELECT grp, cause FROM causes
)
SELECT
    grp,
    cause,
    coalesce(causes.breaks, 0) AS breaks,
    coalesce(causes.breaks, 0) / requests AS request_share,
    coalesce(tokens, 0) AS lost_tokens,
    ratio(coalesce(tokens, 0), sum(tokens) OVER (PARTITION BY grp)) AS lost_share,
    if(tokens IS NULL, 0, usd) AS lost_usd
FROM names JOIN groups USING (grp) LEFT JOIN causes USING (grp, cause)
ORDER BY grp, coalesce(lost_usd, 0) DESC, lost_tokens DESC, cause
