-- One row for each episode, labeller and situation. Profiling labels fall on every K-th step, so a segment is a
-- run of K steps. Unlabelled segments count for nobody.
WITH segments AS (
    SELECT study, repeat, method, episode, agent, step // $interval * $interval AS step,
        count(*) AS steps, avg(reward) AS mean, var_pop(reward) AS variance
    FROM steps
    GROUP BY 1, 2, 3, 4, 5, 6
)
SELECT study, repeat, labeller, agent, situation, episode,
    weighted_avg(mean, steps) AS mean,
    weighted_avg(variance + mean * mean, steps) AS mean_square,
    sum(steps) AS steps,
    count(*) AS segments
FROM segments JOIN labels USING (study, repeat, method, episode, step)
WHERE situation IS NOT NULL
GROUP BY ALL
