# Do situations that an LLM writes and revises beat the best member, a decision tree and k-means? Three pools of
# specialists and three of unlike learners, with the same number of steps for every search and for `fused`.
# Give it a capable model under `llm` (docs/llm.md), and for `continuous_unlike` the RL Zoo's public agents:
#   git clone https://github.com/DLR-RM/rl-trained-agents data/inputs/rl-trained-agents
seed: 0

studies:
  lander_specialists:
    env: LunarLander-v3
    pool: lander_specialists
    conditions:
      light: {gravity: -1.5}
      heavy: {gravity: -11.9}
      windy: {gravity: -3.0, enable_wind: true, wind_power: 8.0, turbulence_power: 0.5}
    rules: llm
    description: >-
      The agent flies a two-legged lander from the top of the screen down to a flat pad between two flags. It has 4
      actions: do nothing, or fire the left steering engine, the main engine or the right steering engine. It gains
      reward by nearing the pad, slowing down, staying level and putting each leg on the ground, and pays a little for
      fuel; coming to rest pays 100, and crashing or flying off the side costs 100. The episode ends in one of those
      ways, or after 400 steps. Episodes take turns among weak gravity, strong gravity, and weak gravity with gusts of
      wind. The state does not say which. The agent `light` was trained under weak gravity and `heavy` under strong,
      both without wind.
    variables:
      x: "From the pad's centre; positive is right. The flags are at -0.2 and 0.2."
      height: Above the pad. The lander starts at 1.4.
      x_velocity: Positive is to the right.
      y_velocity: Positive is upwards.
      angle: From upright, in radians; positive tilts left.
      spin: Positive is anticlockwise.
      left_leg: 1 while the left leg touches the ground, else 0.
      right_leg: 1 while the right leg touches the ground, else 0.
  pendulum_specialists:
    env: Pendulum-v1
    wrappers: ["gymnasium.wrappers:DiscretizeAction(5)"]
    pool: pendulum_specialists
    conditions:
      light: {g: 2.0}
      heavy: {g: 12.0}
    rules: llm
    description: >-
      The agent swings a pendulum up from a random angle and holds it upright, with a weak motor at the pivot. It has
      5 actions: torques from -1.6 to 1.6. Every step costs the squared angle from upright, and a little for speed and
      torque. The episode ends after 200 steps. Episodes take turns between weak and strong gravity, and the state
      does not say which. The agents `light` and `heavy` were each trained under one of these.
    variables:
      cos_angle: The cosine of the angle from upright. It is 1 at the top and -1 at the bottom.
      sin_angle: The sine of that angle. It is positive on the left.
      spin: In radians a second, from -8 to 8. Positive is anticlockwise.
  cartpole_specialists:
    env: llmens.envs.windy_cartpole:WindyCartPole
    pool: cartpole_specialists
    conditions:
      leftward: {wind: -6.0}
      rightward: {wind: 6.0}
    rules: llm
    description: >-
      The agent balances a pole that is hinged on top of a cart. It has 2 actions: push the cart left or right, with a
      force of 10. Every step pays 1. The episode ends when the pole leans more than 0.21 radians, when the cart is
      more than 2.4 from the centre, or after 400 steps. Episodes take turns between a steady wind that pushes the
      cart left with a force of 6, and one that pushes it right. The state does not say which. The agents `leftward`
      and `rightward` were each trained under one of these.
    variables:
      position: Of the cart; positive is right of the centre.
      velocity: Of the cart; positive is to the right.
      angle: Of the pole from upright, in radians; positive leans right.
      spin: Of the pole, in radians a second; positive turns it to the right.
  lander_unlike:
    env: LunarLander-v3
    pool: lander_unlike
    rules: llm
    description: >-
      The agent flies a two-legged lander from the top of the screen down to a flat pad between two flags. It has 4
      actions: do nothing, or fire the left steering engine, the main engine or the right steering engine. It gains
      reward by nearing the pad, slowing down, staying level and putting each leg on the ground, and pays a little for
      fuel; coming to rest pays 100, and crashing or flying off the side costs 100. The episode ends in one of those
      ways, or after 400 steps.
    variables:
      x: "From the pad's centre; positive is right. The flags are at -0.2 and 0.2."
      height: Above the pad. The lander starts at 1.4.
      x_velocity: Positive is to the right.
      y_velocity: Positive is upwards.
      angle: From upright, in radians; positive tilts left.
      spin: Positive is anticlockwise.
      left_leg: 1 while the left leg touches the ground, else 0.
      right_leg: 1 while the right leg touches the ground, else 0.
  acrobot_unlike:
    env: Acrobot-v1
    pool: acrobot_unlike
    rules: llm
    description: >-
      The agent swings a chain of two links that hangs from a fixed pivot; only the joint between the links has a
      motor. It has 3 actions: turn that joint one way, leave it free, or turn it the other way. Every step costs 1,
      except the one that reaches the goal. The episode ends when the free end rises one link's length above the
      pivot, or after 400 steps.
    variables:
      cos_upper: The cosine of the upper link's angle from straight down.
      sin_upper: The sine of that angle.
      cos_joint: The cosine of the lower link's angle to the upper one. It is 1 when the chain is straight.
      sin_joint: The sine of that angle.
      upper_spin: Of the upper link, in radians a second.
      joint_spin: Of the lower link about the joint, in radians a second.
  continuous_unlike:
    env: LunarLanderContinuous-v3
    pool: continuous_unlike
    evaluate: {max_steps: 500}
    rules: llm
    description: >-
      The agent flies a two-legged lander from the top of the screen down to a flat pad between two flags. Its action
      is two numbers from -1 to 1: the throttle of the main engine, and that of the steering engines. It gains reward
      by nearing the pad, slowing down, staying level and putting each leg on the ground, and pays a little for fuel;
      coming to rest pays 100, and crashing or flying off the side costs 100. The episode ends in one of those ways,
      or after 500 steps.
    variables:
      x: "From the pad's centre; positive is right. The flags are at -0.2 and 0.2."
      height: Above the pad. The lander starts at 1.4.
      x_velocity: Positive is to the right.
      y_velocity: Positive is upwards.
      angle: From upright, in radians; positive tilts left.
      spin: Positive is anticlockwise.
      left_leg: 1 while the left leg touches the ground, else 0.
      right_leg: 1 while the right leg touches the ground, else 0.

pools:
  lander_specialists:
    - {learner: dqn, name: light, steps: 100000, n_step: 3, max_episode_steps: 400, env_kwargs: {gravity: -1.5}}
    - learner: dqn
      name: heavy
      steps: 220000
      n_step: 5
      gamma: 0.995
      double: true
      max_episode_steps: 400
      env_kwargs: {gravity: -11.9}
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
  continuous_unlike:
    - {name: a2c, file: data/inputs/rl-trained-agents/a2c/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2.zip}
    - {name: ars, file: data/inputs/rl-trained-agents/ars/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2.zip}
    - {name: ddpg, file: data/inputs/rl-trained-agents/ddpg/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2.zip}

llm: {backend: openai}
labellers: [rules, first_rules, tree, cluster, shuffled]
interval: 10
sample: {episodes: 12}
tree: {steps: 80000}
revision: {rounds: 3, episodes: 24}
search: {budget_steps: 80000, steps_each: 80000, gate_steps: 80000}
evaluate:
  episodes: 120
  validate_episodes: 18
  max_steps: 400
  methods:
    - "agent:*"
    - search:first_rules
    - search:rules
    - search:tree
    - search:cluster
    - search:shuffled
    - llm_ens:rules
    - fused
    - fused_plain
runtime: {workers: null, device: auto}
