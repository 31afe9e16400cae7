# Do several weak agents beat one that gets as many further steps? The ten games of the LLM-Ens paper on which no
# default was chosen, with the default methods. It calls no LLM. benchmarks/strong.py adds the rival and a longer test.
seed: 35
budget: 400000

studies:
  boxing: {env: ALE/Boxing-v5, pool: seeds}
  choppercommand: {env: ALE/ChopperCommand-v5, pool: seeds}
  crazyclimber: {env: ALE/CrazyClimber-v5, pool: seeds}
  demonattack: {env: ALE/DemonAttack-v5, pool: seeds}
  frostbite: {env: ALE/Frostbite-v5, pool: seeds}
  gopher: {env: ALE/Gopher-v5, pool: seeds}
  krull: {env: ALE/Krull-v5, pool: seeds}
  kungfumaster: {env: ALE/KungFuMaster-v5, pool: seeds}
  qbert: {env: ALE/Qbert-v5, pool: seeds}
  upndown: {env: ALE/UpNDown-v5, pool: seeds}

pools:
  seeds:
    - {learner: dqn, seeds: [3, 4, 5], steps: 100000, n_step: 3, learning_rate: 5e-4, target_every: 500}

evaluate: {max_steps: 1000, epsilon: 0.1}
runtime: {workers: null, device: auto}
