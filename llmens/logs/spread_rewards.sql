-- Each reward is shared evenly between its own step and the run of zero rewards before it.
WITH runs AS (
    SELECT *, count(*) FILTER (reward <> 0) OVER (
        PARTITION BY repeat, method, episode ORDER BY step DESC ROWS UNBOUNDED PRECEDING
    ) AS run
    FROM steps
)
SELECT * REPLACE (avg(reward) OVER (PARTITION BY repeat, method, episode, run) AS reward) FROM runs
