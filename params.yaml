# Weak agents on CartPole and MsPacman, labelled by a small local vision model. No API key is needed.
# docs/parameters.md describes every key.
seed: 0

studies:
  cartpole:
    env: CartPole-v1
    pool: unlike
    labellers: [llm, rules, cluster]
    interval: 10
    sample: {episodes: 4, max_steps: 60}  # few frames, since the local model looks at every one
    search: {budget_steps: 150000}
    evaluate: {episodes_for: {llm_ens: 3}}
  pacman:
    env: ALE/MsPacman-v5
    pool: dqn_seeds
    labellers: [llm, student, rules]
    sample: {episodes: 1}
    search: {budget_steps: 15000}
    evaluate:
      episodes: 12
      validate_episodes: 3
      episodes_for: {llm_ens: 2, lookahead: 2}
      max_steps: 1000
      epsilon: 0.05
      tuned_epsilons: [0.2]

pools:
  unlike:
    - {learner: dqn, steps: 3000}
    - {learner: pqn, steps: 3000}
    - {learner: sarsa, steps: 3000}
    - {learner: reinforce, steps: 3000}
    - {learner: q_learning, steps: 3000}
  dqn_seeds:
    - {learner: dqn, seeds: [0, 1, 2], steps: 20000, n_step: 3, learning_rate: 5e-4, target_every: 500}

interval: 30
audit: {frames: 12}
llm: {backend: local, model: HuggingFaceTB/SmolVLM-500M-Instruct}
runtime: {device: auto}
