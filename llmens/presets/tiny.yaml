# CartPole with three lightly trained, unlike agents. It calls no LLM and takes about a minute.
seed: 0

studies:
  cartpole: {env: CartPole-v1, pool: weak}

pools:
  weak:
    - {learner: dqn, steps: 3000}
    - {learner: reinforce, steps: 3000}
    - {learner: q_learning, steps: 3000}

labellers: [rules, cluster]
interval: 10

sample: {episodes: 10}
search: {budget_steps: 50000, gate_steps: 10000}
evaluate: {episodes: 50, validate_episodes: 20, epsilon: 0.0, methods: ["*", lookahead]}
runtime: {workers: 1, device: auto}
