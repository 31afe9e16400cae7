# The experiments of Ngoc Minh Tu Nguyen's article "Ensemble Reinforcement Learning": three like DQNs, then three
# unlike learners, on CartPole. Then what it leaves open: pools of up to 200, and other tasks. It calls no LLM.
seed: 0

studies:
  cartpole_like: {env: CartPole-v1, pool: cartpole_like, evaluate: {methods: ["*", lookahead]}}
  cartpole_unlike: {env: CartPole-v1, pool: cartpole_unlike, evaluate: {methods: ["*", lookahead]}}
  acrobot_like: {env: Acrobot-v1, pool: like}
  acrobot_unlike: {env: Acrobot-v1, pool: unlike}
  lander_like: {env: LunarLander-v3, pool: like}
  lander_unlike: {env: LunarLander-v3, pool: unlike}
  cartpole_many: {env: CartPole-v1, pool: cartpole_many, subsets: [1, 2, 3, 5, 10, 20, 50, 100, 200]}
  acrobot_many: {env: Acrobot-v1, pool: many, subsets: [1, 2, 3, 5, 10, 20, 50, 100, 200]}
  lander_many: {env: LunarLander-v3, pool: many, subsets: [1, 2, 3, 5, 10, 20, 50, 100, 200]}

pools:
  cartpole_like:
    - {learner: dqn, steps: 6000, seeds: [0, 1, 2]}
  cartpole_unlike:
    - {learner: reinforce, steps: 2000}
    - {learner: sarsa, steps: 2000}
    - {learner: q_learning, steps: 2000}
  like:
    - {learner: dqn, steps: 10000, seeds: [0, 1, 2]}
  unlike:
    - {learner: reinforce, steps: 10000}
    - {learner: sarsa, steps: 10000}
    - {learner: q_learning, steps: 10000}
  cartpole_many:
    - learner: dqn
      steps: 2000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: reinforce
      steps: 2000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: sarsa
      steps: 2000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: q_learning
      steps: 2000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
  many:
    - learner: dqn
      steps: 10000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: reinforce
      steps: 10000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: sarsa
      steps: 10000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - learner: q_learning
      steps: 10000
      seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]

labellers: [rules, cluster]
interval: 10
sample: {episodes: 2}
search: {budget_steps: 100000}
evaluate:
  episodes: 100
  validate_episodes: 20
  epsilon: 0.0
  learning_controls: true
  methods: [sampled_vote, average_probability, boltzmann_average, majority_vote, "search:*", shuffled_labels]
runtime: {workers: null, device: auto}
