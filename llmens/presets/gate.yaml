# The gate on three Atari games, beside the best member trained for as many steps more. It calls no LLM.
# The games are played as the authors of the LLM-Ens paper play them.
seed: 0

studies:
  mspacman_seeds: {env: ALE/MsPacman-v5, pool: seeds, evaluate: {validate_episodes: 25}}
  breakout_seeds: {env: ALE/Breakout-v5, pool: seeds}
  battlezone_seeds: {env: ALE/BattleZone-v5, pool: seeds}
  mspacman_unlike: {env: ALE/MsPacman-v5, pool: unlike, evaluate: {validate_episodes: 25}}
  breakout_unlike: {env: ALE/Breakout-v5, pool: unlike}
  battlezone_unlike: {env: ALE/BattleZone-v5, pool: unlike}

pools:
  seeds:
    - {learner: dqn, seeds: [0, 1, 2], steps: 100000, n_step: 3, learning_rate: 5e-4, target_every: 500}
  unlike:
    - {learner: dqn, steps: 100000, n_step: 3, learning_rate: 5e-4, target_every: 500}
    - {learner: pqn, steps: 100000}
    - {learner: sarsa, steps: 100000}

labellers: [student]
interval: 30
sample: {episodes: 3}
search: {budget_steps: 300000, gate_steps: 300000}
evaluate:
  episodes: 200
  episodes_for: {lookahead: 20}
  validate_episodes: 40
  max_steps: 1000
  epsilon: 0.1
  tuned_epsilons: [0.2]
  learning_controls: true
  methods: [gate, trained_longer, lookahead]
runtime: {workers: null, device: auto}
