-- Environment steps and LLM calls of each method of the whole pool: those that choosing it took, and those of its test.
WITH spent AS (
    SELECT
        regexp_replace(method, '@[^/]*', '') AS method,
        coalesce(sum(steps) FILTER (phase = 'sample'), 0) AS sampled,
        coalesce(sum(steps) FILTER (phase = 'search'), 0) AS searched,
        coalesce(sum(steps) FILTER (phase = 'validate'), 0) AS validated,
        sum(steps) FILTER (phase = 'test') AS tested
    FROM episodes
    GROUP BY ALL
), shared AS (
    SELECT
        sum(sampled) AS sample_steps,
        coalesce(sum(validated) FILTER (method LIKE 'agent:%'), 0) AS ranking_steps,
        sum(sampled + searched + validated) FILTER (method NOT LIKE '%/%') AS all_steps,
        (
            SELECT count(DISTINCT frame) FROM labels
            WHERE labeller = 'llm' AND phase IN ('search', 'validate') AND labels.method NOT LIKE '%/%'
        ) AS all_calls
    FROM spent
), asked AS (
    SELECT
        method,
        count(DISTINCT frame) FILTER (phase IN ('search', 'validate')) AS to_prepare,
        count(DISTINCT frame) FILTER (phase = 'test') AS in_test
    FROM labels
    WHERE labeller = 'llm'
    GROUP BY ALL
)
SELECT
    method,
    if(
        method = 'selected',
        all_steps,
        searched + validated
        + if(regexp_matches(method, '^(llm_ens|search:)'), sample_steps, 0)
        + if(regexp_matches(method, '^(best_single|search:|gate|trained_longer)'), ranking_steps, 0)
    )::BIGINT AS steps_to_choose,
    tested::BIGINT AS steps_to_test,
    if(method = 'selected', all_calls, coalesce(to_prepare, 0)) AS llm_calls_to_prepare,
    coalesce(in_test, 0) AS llm_calls_in_test
FROM spent LEFT JOIN asked USING (method) CROSS JOIN shared
WHERE tested IS NOT NULL AND method NOT LIKE '%/%'
ORDER BY method
