SELECT
    grp,
    unnest(statistic_names()) AS statistic,
    unnest(statistics(first_token_s)) AS ttft_s,
    count(*) AS requests
FROM chosen
WHERE first_token_s IS NOT NULL
GROUP BY grp
