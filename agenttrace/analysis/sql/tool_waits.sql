-- Tool time that is a person's, a subagent's or a machine's. Where a tool timed itself, the rest
-- of its elapsed time is approval and overhead.
WITH calls AS NOT MATERIALIZED (
    SELECT
        grp, elapsed_s, censored_s, run_s,
        CASE
            WHEN tool_kind(tool, status) <> 'human' AND is_stalled(coalesce(elapsed_s, censored_s))
                THEN 'stalled'
            ELSE tool_kind(tool, status)
        END AS name
    FROM chosen_calls
), self_timed AS (
    SELECT
        grp, name, count(*) AS self_timed,
        ratio(sum(greatest(elapsed_s - run_s, 0)), sum(elapsed_s)) AS not_running_share
    FROM calls
    WHERE run_s IS NOT NULL AND elapsed_s IS NOT NULL
    GROUP BY grp, name
)
SELECT latency.* RENAME (name AS kind), coalesce(self_timed, 0) AS self_timed, not_running_share
FROM latency_of('calls', with_stalled := true) AS latency LEFT JOIN self_timed USING (grp, name)
ORDER BY grp, calls DESC, name
