-- Environment steps of each method of the whole pool: those that choosing it took, and those of its test.
WITH spent AS (
    SELECT regexp_replace(method, '@[^/]*', '') AS method, phase, sum(steps) AS steps FROM episodes GROUP BY ALL
), tested AS (
    SELECT method, steps FROM spent WHERE phase = 'test' AND method NOT LIKE '%/%'
)
SELECT
    method,
    coalesce((
        SELECT sum(spent.steps) FROM spent
        WHERE spent.phase <> 'test' AND (
            (tested.method = 'selected' AND spent.method NOT LIKE '%/%')
            OR (spent.phase <> 'sample' AND spent.method = tested.method)
            OR (spent.phase = 'sample' AND (tested.method LIKE 'llm_ens%' OR tested.method LIKE 'search:%'))
            OR (
                spent.phase = 'validate' AND spent.method LIKE 'agent:%'
                AND regexp_matches(tested.method, '^(best_single|search:|gate|trained_longer)')
            )
        )
    ), 0)::BIGINT AS steps_to_choose,
    steps::BIGINT AS steps_to_test,
    (
        SELECT count(DISTINCT frame) FROM labels
        WHERE (labels.method = tested.method OR (tested.method = 'selected' AND labels.method NOT LIKE '%/%'))
            AND labeller = 'llm' AND phase IN ('search', 'validate')
    ) AS llm_calls_to_prepare,
    (
        SELECT count(DISTINCT frame) FROM labels
        WHERE labels.method = tested.method AND labeller = 'llm' AND phase = 'test'
    ) AS llm_calls_in_test
FROM tested
ORDER BY method
