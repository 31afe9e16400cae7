# `fused` on three Atari games, beside the same learning on the best member alone. It calls no LLM.
# The pools and the games' settings are those of the `gate` preset's seeds.
seed: 0

studies:
  mspacman: {env: ALE/MsPacman-v5, pool: seeds}
  breakout: {env: ALE/Breakout-v5, pool: seeds}
  battlezone: {env: ALE/BattleZone-v5, pool: seeds}

pools:
  seeds:
    - {learner: dqn, seeds: [0, 1, 2], steps: 100000, n_step: 3, learning_rate: 5e-4, target_every: 500}

labellers: []
sample: {episodes: 1}
search: {gate_steps: 200000}
evaluate:
  episodes: 100
  validate_episodes: 40
  max_steps: 1000
  epsilon: 0.1
  methods: [fused, fused_single]  # add trained_longer for the best member trained on
runtime: {workers: null, device: auto}
