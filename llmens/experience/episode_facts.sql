-- What the checks need to know of each episode's steps. Counts of faults are 0 in a sound log.
-- `$low` and `$high` are the bounds of each value of an action.
WITH actions AS (
    SELECT *, coalesce(action_vector, [action]) AS value FROM steps
), logged AS (
    SELECT repeat, phase, method, episode,
        count(*) AS step_rows, count(DISTINCT step) AS distinct_steps, min(step) AS first, max(step) AS last,
        sum(reward) AS total, sum(abs(reward)) AS size,
        count(*) FILTER (reward IS NULL OR list_count(value) <> len($low) OR NOT isfinite(reward)) AS broken_steps,
        count(*) FILTER (list_bool_or(list_transform(value, lambda x, i: x < $low[i]))) AS actions_too_low,
        count(*) FILTER (list_bool_or(list_transform(value, lambda x, i: x > $high[i]))) AS actions_too_high
    FROM actions
    GROUP BY ALL
)
SELECT
    concat_ws(' ', phase, method, 'repeat', repeat, 'episode', episode) AS episode,
    abs(steps - distinct_steps) + step_rows - distinct_steps + abs(first) + abs(last + 1 - steps) AS misplaced_steps,
    abs(total - score) / (1 + size) AS score_error,
    actions_too_low, actions_too_high, broken_steps
FROM logged FULL JOIN episodes USING (repeat, phase, method, episode)
