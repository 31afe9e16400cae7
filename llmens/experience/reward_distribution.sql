-- R(agent, situation). A cell that was never visited has no row.
-- `std` is the population standard deviation of a step's reward, under the same weights as the mean.
WITH cells AS (
    SELECT study, repeat, labeller, agent, situation,
        weighted_avg(mean, CASE WHEN $by_episode THEN 1 ELSE steps END) AS mean,
        weighted_avg(mean_square, CASE WHEN $by_episode THEN 1 ELSE steps END) AS mean_square,
        sum(steps)::BIGINT AS steps,
        sum(segments)::BIGINT AS segments
    FROM episode_cells
    GROUP BY ALL
)
SELECT * EXCLUDE (mean_square), sqrt(greatest(mean_square - mean * mean, 0)) AS std
FROM cells
ORDER BY study, repeat, labeller, agent, situation
