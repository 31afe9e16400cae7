-- Environment steps and LLM calls of each method of the whole pool: those that choosing it took, and those of its test.
-- `methods` has a row for each logged name of the whole pool. Its `owner` is the method that a variant was tried for.
WITH spent AS (
    SELECT
        owner AS method, is_agent, is_control, uses_sample, uses_ranking,
        coalesce(sum(steps) FILTER (phase = 'sample'), 0) AS sampled,
        coalesce(sum(steps) FILTER (phase = 'search'), 0) AS searched,
        coalesce(sum(steps) FILTER (phase = 'validate'), 0) AS validated,
        coalesce(sum(steps) FILTER (phase = 'screen'), 0) AS screened,
        sum(steps) FILTER (phase = 'test') AS tested
    FROM episodes JOIN methods USING (method)
    GROUP BY ALL
), calls AS (
    SELECT owner AS method, phase, frame FROM labels JOIN methods USING (method) WHERE labeller = 'llm'
), shared AS (
    SELECT
        sum(sampled) AS sample_steps,
        coalesce(sum(screened + validated) FILTER (is_agent), 0) AS ranking_steps,
        sum(screened + sampled + searched + validated) FILTER (NOT is_control) AS all_steps,
        (SELECT count(DISTINCT frame) FROM calls WHERE phase IN ('search', 'validate')) AS all_calls
    FROM spent
), asked AS (
    SELECT
        method,
        count(DISTINCT frame) FILTER (phase IN ('search', 'validate')) AS to_prepare,
        count(DISTINCT frame) FILTER (phase = 'test') AS in_test
    FROM calls
    GROUP BY ALL
)
SELECT
    method,
    if(
        method = 'selected',
        all_steps,
        screened + searched + validated + if(uses_sample, sample_steps, 0) + if(uses_ranking, ranking_steps, 0)
    )::BIGINT AS steps_to_choose,
    tested::BIGINT AS steps_to_test,
    if(method = 'selected', all_calls, coalesce(to_prepare, 0)) AS llm_calls_to_prepare,
    coalesce(in_test, 0) AS llm_calls_in_test
FROM spent LEFT JOIN asked USING (method) CROSS JOIN shared
WHERE tested IS NOT NULL
ORDER BY method
