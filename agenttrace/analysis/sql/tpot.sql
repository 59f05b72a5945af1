SELECT
    grp,
    unnest(statistic_names()) AS statistic,
    unnest(statistics(tpot_s)) AS tpot_s,
    count(*) AS requests
FROM (SELECT grp, tpot_of(duration_s, first_token_s, output_tokens, output_exact) AS tpot_s FROM chosen)
WHERE tpot_s IS NOT NULL
GROUP BY grp
