-- `choice_rows` reads a repeat's stored choices, whose means are those of the first block of validation episodes.
-- The three blocks have n, n and 2n episodes, and `best_single` always plays the last.
CREATE OR REPLACE VIEW choices AS
SELECT study, repeat, unnest(choice_rows(study, repeat, (max(episode) + 1) // 4), recursive := true)
FROM episodes
WHERE phase = 'validate'
GROUP BY study, repeat;
