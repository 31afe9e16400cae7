# The settings of the LLM-Ens paper and of its authors' code. It needs OPENAI_API_KEY, and a GPU or a cluster.
# Run `llmens estimate` first, and raise the cap to what you mean to spend.
# The paper used gpt-4o-mini, which OpenAI shuts down on 2027-01-14, so this asks the default model of docs/llm.md.
# The paper states neither its pool size nor which game got how many steps (100k to 500k).
seed: 0

studies:
  battlezone: {env: ALE/BattleZone-v5, pool: dqn, repeats: 5}
  boxing: {env: ALE/Boxing-v5, pool: dqn, repeats: 5}
  breakout: {env: ALE/Breakout-v5, pool: dqn, repeats: 5}
  choppercommand: {env: ALE/ChopperCommand-v5, pool: dqn, repeats: 5}
  crazyclimber: {env: ALE/CrazyClimber-v5, pool: dqn, repeats: 5}
  demonattack: {env: ALE/DemonAttack-v5, pool: dqn, repeats: 5}
  frostbite: {env: ALE/Frostbite-v5, pool: dqn, repeats: 5}
  gopher: {env: ALE/Gopher-v5, pool: dqn, repeats: 5}
  krull: {env: ALE/Krull-v5, pool: dqn, repeats: 5}
  kungfumaster: {env: ALE/KungFuMaster-v5, pool: dqn, repeats: 5}
  mspacman: {env: ALE/MsPacman-v5, pool: dqn, repeats: 5}
  qbert: {env: ALE/Qbert-v5, pool: dqn, repeats: 5}
  upndown: {env: ALE/UpNDown-v5, pool: dqn, repeats: 5}

pools:
  dqn:
    - learner: dqn
      seeds: [0, 1, 2]
      steps: 100000
      network: nature
      hidden: 512
      gamma: 0.99
      batch_size: 256
      learning_rate: 5e-5
      anneal: false
      replay_size: 10000
      games: 1
      update_every: 1
      target_every: 1000
      epsilon_start: 1.0
      epsilon_end: 0.1
      epsilon_decay: 0.99999
      max_episode_steps: 1000
      clip_rewards: false
      end_on_lost_life: false

labellers: [llm]
interval: 30
llm: {backend: openai, temperature: 1.0, max_cost_usd: 5}
sample: {episodes: 10}
aggregate: {weighting: episode, spread_rewards: true}
evaluate:
  episodes: 30
  validate_episodes: 10
  episodes_for: {llm_ens: 5}
  max_steps: 1000
  epsilon: 0.1
  temperature: 0.5
  methods: ["agent:*", majority_vote, rank_vote, aggregation, boltzmann_add, boltzmann_multiply, llm_ens]
runtime: {workers: null, device: auto}
