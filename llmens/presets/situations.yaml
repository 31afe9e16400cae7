# Do situations that an LLM writes and revises beat the best member, a decision tree and k-means? Three pools of
# specialists and three of unlike learners, with the same number of steps for every search and for `fused`.
# It needs an `llm` section, and for `continuous_unlike` the RL Zoo's public agents:
#   git clone https://github.com/DLR-RM/rl-trained-agents data/inputs/rl-trained-agents
seed: 0

studies:
  lander_specialists:
    env: LunarLander-v3
    pool: lander_specialists
    conditions:
      light: {gravity: -1.5}
      heavy: {gravity: -11.9}
      windy: {gravity: -7.0, enable_wind: true, wind_power: 12.0, turbulence_power: 1.0}
  pendulum_specialists:
    env: Pendulum-v1
    wrappers: ["gymnasium.wrappers:DiscretizeAction(5)"]
    pool: pendulum_specialists
    conditions:
      light: {g: 2.0}
      heavy: {g: 12.0}
  cartpole_specialists:
    env: llmens.envs.windy_cartpole:WindyCartPole
    pool: cartpole_specialists
    conditions:
      leftward: {wind: -6.0}
      rightward: {wind: 6.0}
  lander_unlike:
    env: LunarLander-v3
    pool: lander_unlike
  acrobot_unlike:
    env: Acrobot-v1
    pool: acrobot_unlike

pools:
  lander_specialists:
    - {learner: dqn, name: light, steps: 100000, n_step: 3, max_episode_steps: 400, env_kwargs: {gravity: -1.5}}
    - {learner: dqn, name: heavy, steps: 100000, n_step: 3, max_episode_steps: 400, env_kwargs: {gravity: -11.9}}
    - learner: dqn
      name: windy
      steps: 100000
      n_step: 3
      max_episode_steps: 400
      env_kwargs: {gravity: -7.0, enable_wind: true, wind_power: 12.0, turbulence_power: 1.0}
  pendulum_specialists:
    - {learner: dqn, name: light, steps: 25000, n_step: 3, env_kwargs: {g: 2.0}}
    - {learner: dqn, name: heavy, steps: 25000, n_step: 3, env_kwargs: {g: 12.0}}
  cartpole_specialists:
    - {learner: dqn, name: leftward, steps: 15000, n_step: 3, env_kwargs: {wind: -6.0}}
    - {learner: dqn, name: rightward, steps: 15000, n_step: 3, env_kwargs: {wind: 6.0}}
  lander_unlike:
    - {learner: dqn, steps: 30000, max_episode_steps: 400}
    - {learner: pqn, steps: 50000, max_episode_steps: 400}
    - {learner: sarsa, steps: 50000, max_episode_steps: 400}
  acrobot_unlike:
    - {learner: dqn, steps: 25000, n_step: 3}
    - {learner: pqn, steps: 30000}
    - {learner: sarsa, steps: 80000}
    - {learner: q_learning, steps: 80000}

labellers: [cluster]
