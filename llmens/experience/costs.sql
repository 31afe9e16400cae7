-- The environment steps and LLM calls of each method in each phase. `spent` has the columns method, phase and steps.
-- A method's variants and subsets, which follow its name after @ and /, count for it. Single agents share one row.
WITH entries AS (
    SELECT method, phase, steps, NULL AS frame FROM spent
    UNION ALL
    SELECT method, phase, 0, frame FROM labels WHERE labeller = 'llm'
)
SELECT
    if(method LIKE 'agent:%', 'agent:*', regexp_replace(coalesce(method, ''), '[@/].*', '')) AS method,
    phase,
    sum(steps)::BIGINT AS steps,
    count(DISTINCT frame) AS llm_calls
FROM entries
GROUP BY ALL
ORDER BY ALL
