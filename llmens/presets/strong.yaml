# Do several weak agents beat one that gets as many further steps? The ten games of the LLM-Ens paper on which no
# default was chosen, with new seeds, and the default selection. Each learner gets 165,000 steps. It calls no LLM.
seed: 22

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

sample: {episodes: 10}
search: {gate_steps: 165000}
evaluate:
  max_steps: 1000
  epsilon: 0.1
  episodes: 10
  episodes_for: {selected: 100, fused_single: 100, trained_longer: 100, distilled: 100}
  methods:  # every default candidate, and of the controls only the last three
    - best_single_tuned
    - "*_vote"
    - aggregation
    - "boltzmann_*"
    - top_committee
    - "llm_ens:*"
    - "search:*"
    - fused
    - fused_single
    - trained_longer
    - distilled
runtime: {workers: null, device: auto}
