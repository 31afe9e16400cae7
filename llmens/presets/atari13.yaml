# Table 1 of the LLM-Ens paper at a size for CPUs: its 13 games and its authors' way of playing them, with a smaller
# DQN, and a student of the shipped labels in place of gpt-4o-mini. It calls no LLM. The `paper` preset is full size.
seed: 0

studies:
  battlezone: {env: ALE/BattleZone-v5, pool: dqn}
  boxing: {env: ALE/Boxing-v5, pool: dqn}
  breakout: {env: ALE/Breakout-v5, pool: dqn}
  choppercommand: {env: ALE/ChopperCommand-v5, pool: dqn}
  crazyclimber: {env: ALE/CrazyClimber-v5, pool: dqn}
  demonattack: {env: ALE/DemonAttack-v5, pool: dqn}
  frostbite: {env: ALE/Frostbite-v5, pool: dqn}
  gopher: {env: ALE/Gopher-v5, pool: dqn}
  krull: {env: ALE/Krull-v5, pool: dqn}
  kungfumaster: {env: ALE/KungFuMaster-v5, pool: dqn}
  mspacman: {env: ALE/MsPacman-v5, pool: dqn}
  qbert: {env: ALE/Qbert-v5, pool: dqn}
  upndown: {env: ALE/UpNDown-v5, pool: dqn}

pools:
  dqn:
    - {learner: dqn, seeds: [0, 1, 2], steps: 100000, n_step: 3, learning_rate: 5e-4, target_every: 500}

labellers: [student, cluster]
student: {teacher: shipped}
interval: 30
sample: {episodes: 10}
aggregate: {weighting: episode, spread_rewards: true}
search: {budget_steps: 100000, gate_steps: 200000}
evaluate:
  episodes: 30
  episodes_for: {selected: 200, lookahead: 30}
  validate_episodes: 15
  max_steps: 1000
  epsilon: 0.1
  tuned_epsilons: [0.2]
  learning_controls: true
  methods:
    - "agent:*"
    - majority_vote
    - rank_vote
    - aggregation
    - boltzmann_add
    - boltzmann_multiply
    - "llm_ens:*"
    - "search:*"
    - gate
    - random_switch
    - shuffled_labels
    - lookahead
runtime: {workers: null, device: auto}
