-- Environment steps of each method: those that choosing it took, and those of its test.
WITH spent AS (
    SELECT split_part(method, '@', 1) AS method, phase, sum(steps) AS steps FROM episodes GROUP BY ALL
), tested AS (
    SELECT method, steps FROM spent WHERE phase = 'test'
)
SELECT
    method,
    coalesce((
        SELECT sum(spent.steps) FROM spent
        WHERE spent.phase <> 'test' AND (
            tested.method = 'selected'
            OR (spent.phase <> 'sample' AND spent.method = tested.method)
            OR (spent.phase = 'sample' AND (tested.method LIKE 'llm_ens%' OR tested.method LIKE 'search:%'))
            OR (
                spent.phase = 'validate' AND spent.method LIKE 'agent:%'
                AND (tested.method LIKE 'best_single%' OR tested.method LIKE 'search:%')
            )
        )
    ), 0)::BIGINT AS steps_to_choose,
    steps::BIGINT AS steps_to_test,
    (
        SELECT count(DISTINCT frame) FROM labels
        WHERE labels.method = tested.method AND labeller = 'llm' AND phase IN ('search', 'validate')
    ) AS llm_calls_to_prepare,
    (
        SELECT count(DISTINCT frame) FROM labels
        WHERE labels.method = tested.method AND labeller = 'llm' AND phase = 'test'
    ) AS llm_calls_in_test
FROM tested
ORDER BY method
