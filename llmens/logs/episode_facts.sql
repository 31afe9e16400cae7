-- What the checks need to know of each episode's steps. Counts of faults are 0 in a sound log.
WITH logged AS (
    SELECT repeat, phase, method, episode,
        count(*) AS step_rows, count(DISTINCT step) AS distinct_steps, min(step) AS first, max(step) AS last,
        sum(reward) AS total, sum(abs(reward)) AS size, min(action) AS lowest_action, max(action) AS highest_action,
        count(*) FILTER (reward IS NULL OR action IS NULL OR NOT isfinite(reward)) AS broken_steps
    FROM steps
    GROUP BY ALL
)
SELECT
    concat_ws(' ', phase, method, 'repeat', repeat, 'episode', episode) AS episode,
    abs(steps - distinct_steps) + step_rows - distinct_steps + abs(first) + abs(last + 1 - steps) AS misplaced_steps,
    abs(total - score) / (1 + size) AS score_error,
    lowest_action, highest_action, broken_steps
FROM logged FULL JOIN episodes USING (repeat, phase, method, episode)
