-- An episode's seed picks its condition, as `llmens.envs.config.condition_index` does. A test environment has
-- no conditions, so the phase `reference` then stands for the test.
CREATE OR REPLACE VIEW condition_episodes AS
SELECT episodes.*, conditions.condition
FROM episodes
JOIN (SELECT *, count(*) OVER (PARTITION BY study) AS total FROM conditions) AS conditions
    ON episodes.study = conditions.study AND episodes.seed % conditions.total = conditions.number
WHERE phase <> 'test' OR episodes.study NOT IN (SELECT study FROM episodes WHERE phase = 'reference');

-- `gain` is the paired gain over `best_single`, one member for all conditions, and `gain_error` its standard error.
-- A method of a subset, named with it after a /, is paired with that subset's best member.
CREATE OR REPLACE VIEW condition_results AS
SELECT
    ours.study, ours.condition, ours.method,
    count(*) AS n, avg(ours.score) AS mean, stddev_samp(ours.score) AS std,
    avg(ours.score - best.score) AS gain,
    stddev_samp(ours.score - best.score) / sqrt(count(best.score)) AS gain_error
FROM condition_episodes AS ours
LEFT JOIN episodes AS best
    ON ours.study = best.study AND ours.repeat = best.repeat AND ours.phase = best.phase
    AND ours.episode = best.episode AND best.method = 'best_single' || regexp_extract(ours.method, '/.*')
WHERE ours.phase IN ('test', 'reference')
GROUP BY ALL;
