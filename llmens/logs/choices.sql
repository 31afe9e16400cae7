-- `choice_rows` reads a repeat's stored choices. Those that hold no counts of episodes have the means of one block.
-- Their validation had three blocks of n, n and 2n episodes, and `best_single` always played the last.
CREATE OR REPLACE VIEW choices AS
SELECT study, repeat, unnest(choice_rows(study, repeat, (max(episode) + 1) // 4), recursive := true)
FROM episodes
WHERE phase = 'validate'
GROUP BY study, repeat;
