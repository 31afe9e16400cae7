# The games with shipped labels, under `student` alone. Copy this to the params.yaml of an empty folder, and `llmens run`.
studies:
  battlezone: {env: ALE/BattleZone-v5, pool: brief}
  breakout: {env: ALE/Breakout-v5, pool: brief}
  pacman: {env: ALE/MsPacman-v5, pool: brief}
pools:
  brief:
    - {learner: pqn, seeds: [0, 1], steps: 10000}
labellers: [student]
sample: {episodes: 5}
evaluate:
  episodes: 10
  validate_episodes: 3
  max_steps: 1000
  epsilon: 0.1
  tuned_epsilons: []
  methods: ["llm_ens:student", "llm_ens_online:student"]
