# Three weak agents on MsPacman, with the table of the LLM-Ens paper. docs/parameters.md describes every key.
# No model is downloaded or called: a student of shipped model-labelled frames labels the situations.
# To have a model name the situations and label the frames too, uncomment one of these lines (docs/llm.md):
# llm: {backend: openai}  # needs OPENAI_API_KEY
# llm: {backend: openai, base_url: "http://localhost:11434/v1", model: "qwen3-vl:8b-instruct"}  # Ollama
# llm: {backend: local, model: Qwen/Qwen3-VL-4B-Instruct}  # in process; needs `pip install ".[local]"`
seed: 0

studies:
  pacman: {env: ALE/MsPacman-v5, pool: dqn_seeds}

pools:
  dqn_seeds:
    - {learner: dqn, seeds: [0, 1, 2], steps: 8000, n_step: 3, learning_rate: 5e-4, target_every: 500}

labellers: [llm, student, rules]  # the rules read RAM, and the audit holds the student against them
student: {teacher: shipped}
interval: 30
sample: {episodes: 6}
search: {gate_steps: 100000, fused: {encoder_rate: 0}}  # an encoder would take four times as long
evaluate:
  episodes: 10
  episodes_for: {selected: 60, fused: 60}
  validate_episodes: 5
  max_steps: 1000
  epsilon: 0.05
  tuned_epsilons: [0]
  methods:  # without these, all are tried, and only the selected one, the best agent and random play are tested
    - "agent:*"
    - majority_vote
    - rank_vote
    - aggregation
    - boltzmann_add
    - boltzmann_multiply
    - llm_ens  # plays once a model is configured
    - "llm_ens:student"
    - shuffled_labels
    - fused
runtime: {workers: null, device: auto}
