-- A label holds until the next one of its episode.
CREATE OR REPLACE VIEW situation_steps AS
WITH segments AS (
    SELECT *, lead(step, 1, 9223372036854775807) OVER (
        PARTITION BY study, repeat, phase, method, episode, labeller ORDER BY step
    ) AS next_step
    FROM labels
)
SELECT steps.*, segments.labeller, segments.situation
FROM steps
JOIN segments
    ON steps.study = segments.study AND steps.repeat = segments.repeat AND steps.phase = segments.phase
    AND steps.method = segments.method AND steps.episode = segments.episode
    AND steps.step >= segments.step AND steps.step < segments.next_step;
