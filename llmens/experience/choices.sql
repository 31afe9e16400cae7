-- The function `choice_rows` reads a repeat's stored choices. Its last argument matters only for those of release 0.1,
-- which stored means over n episodes without n. Its validation played 4n seeds in all, so the logs give n.
CREATE OR REPLACE VIEW choices AS
SELECT study, repeat, unnest(choice_rows(study, repeat, coalesce(max(episode) FILTER (phase = 'validate') + 1, 0) // 4), recursive := true)
FROM episodes
WHERE phase IN ('validate', 'test')
GROUP BY study, repeat;
