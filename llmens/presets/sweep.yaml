# The heat maps of the LLM-Ens paper: DQNs that differ in learning rate or hidden size, with every pair ensembled.
# The paper states neither grid. Each game also has a pool of unlike learners. It calls no LLM.
seed: 0

studies:
  breakout_rates: {env: ALE/Breakout-v5, pool: rates, subsets: pairs}
  breakout_sizes: {env: ALE/Breakout-v5, pool: sizes, subsets: pairs}
  breakout_unlike: {env: ALE/Breakout-v5, pool: unlike, subsets: pairs}
  battlezone_rates: {env: ALE/BattleZone-v5, pool: rates, subsets: pairs}
  battlezone_sizes: {env: ALE/BattleZone-v5, pool: sizes, subsets: pairs}
  battlezone_unlike: {env: ALE/BattleZone-v5, pool: unlike, subsets: pairs}
  kungfumaster_rates: {env: ALE/KungFuMaster-v5, pool: rates, subsets: pairs}
  kungfumaster_sizes: {env: ALE/KungFuMaster-v5, pool: sizes, subsets: pairs}
  kungfumaster_unlike: {env: ALE/KungFuMaster-v5, pool: unlike, subsets: pairs}

# The agents at the rate 5e-4 with 128 units are in several pools, and are trained once.
pools:
  rates:
    - learner: dqn
      seeds: [0, 1]
      steps: 100000
      grid: {learning_rate: [1e-4, 5e-4, 1e-3]}
      hidden: 128
      n_step: 3
      target_every: 500
  sizes:
    - learner: dqn
      seeds: [0, 1]
      steps: 100000
      grid: {hidden: [64, 128, 256]}
      learning_rate: 5e-4
      n_step: 3
      target_every: 500
  unlike:
    - {learner: dqn, steps: 100000, hidden: 128, learning_rate: 5e-4, n_step: 3, target_every: 500}
    - {learner: pqn, steps: 100000}
    - {learner: sarsa, steps: 100000}

labellers: [student]
student: {teacher: shipped}
interval: 30
sample: {episodes: 10}
aggregate: {weighting: episode, spread_rewards: true}
evaluate:
  episodes: 30
  validate_episodes: 10
  max_steps: 1000
  epsilon: 0.1
  tuned_epsilons: []
  methods: ["agent:*", "llm_ens:student"]
runtime: {workers: null, device: auto}
