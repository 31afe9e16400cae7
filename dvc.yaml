# `plan` checks params.yaml and writes each stage's own settings to a file, so a stage reruns only when those change.
# It runs every time, since only it knows which of your files and modules the studies read.
# Outputs persist while their stage runs: SQL keeps working, and the stage replaces its folder whole when it is done.
stages:
  plan:
    cmd: llmens plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/plan:
          persist: true

  situations:
    foreach: ${studies}
    do:
      cmd: llmens situations ${key} --planned
      deps:
        - data/plan/studies/${key}/situations.json
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/llm
        - llmens/situations
        - llmens/stages/situations.py
      outs:
        - data/studies/${key}/situations:
            persist: true

  train:
    foreach: ${studies}
    do:
      cmd: llmens train ${key} --planned
      deps:
        - data/plan/studies/${key}/train.json
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/agents
        - llmens/seeds.py
        - llmens/config/learners.py
        - llmens/stages/train.py
        - llmens/training
      outs:
        - data/studies/${key}/train:
            persist: true

  sample:
    foreach: ${studies}
    do:
      cmd: llmens sample ${key} --planned
      deps:
        - data/plan/studies/${key}/sample.json
        - data/studies/${key}/train
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/agents
        - llmens/ensemble
        - llmens/episode.py
        - llmens/rollout.py
        - llmens/seeds.py
        - llmens/logs/recorder.py
        - llmens/stages/arena.py
        - llmens/stages/play.py
        - llmens/stages/sample.py
      outs:
        - data/studies/${key}/sample:
            persist: true

  label:
    foreach: ${studies}
    do:
      cmd: llmens label ${key} --planned
      deps:
        - data/plan/studies/${key}/label.json
        - data/studies/${key}/situations
        - data/studies/${key}/sample
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/llm
        - llmens/situations
        - llmens/stages/situations.py
        - llmens/logs/moments.py
        - llmens/spreadsheets.py
        - llmens/stages/auditing.py
        - llmens/stages/label.py
        - llmens/stages/labellers.py
      outs:
        - data/studies/${key}/label:
            persist: true

  aggregate:
    foreach: ${studies}
    do:
      cmd: llmens aggregate ${key} --planned
      deps:
        - data/plan/studies/${key}/aggregate.json
        - data/studies/${key}/sample
        - data/studies/${key}/label
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/logs/episode_cells.sql
        - llmens/logs/reward_distribution.sql
        - llmens/logs/rewards.py
      outs:
        - data/studies/${key}/aggregate:
            persist: true

  evaluate:
    foreach: ${studies}
    do:
      cmd: llmens evaluate ${key} --planned
      deps:
        - data/plan/studies/${key}/evaluate.json
        - data/studies/${key}/train
        - data/studies/${key}/situations
        - data/studies/${key}/sample
        - data/studies/${key}/label
        - data/studies/${key}/aggregate
        - llmens/envs
        - llmens/files.py
        - llmens/logs/parquet.py
        - llmens/logs/schemas.py
        - tasks/stages.py
        - llmens/agents
        - llmens/ensemble
        - llmens/episode.py
        - llmens/rollout.py
        - llmens/seeds.py
        - llmens/logs/recorder.py
        - llmens/stages/arena.py
        - llmens/stages/play.py
        - llmens/llm
        - llmens/situations
        - llmens/stages/situations.py
        - llmens/config/learners.py
        - llmens/stages/train.py
        - llmens/training
        - llmens/config/sections.py
        - llmens/config/subsets.py
        - llmens/report/statistics.py
        - llmens/stages/contest.py
        - llmens/stages/evaluate.py
        - llmens/stages/learning.py
      outs:
        - data/studies/${key}/evaluate:
            persist: true

  report:
    cmd: llmens report --planned
    deps:
      - data/plan/report
      - data/studies
      - llmens/logs
      - llmens/report
      - llmens/spreadsheets.py
      - llmens/stages/findings.py
    outs:
      - data/report:
          persist: true

metrics:
  - data/report/metrics.json

plots:
  - data/report/plots/scores.csv:
      template: bar_horizontal
      x: mean
      y: label
      title: Mean test score
  - data/report/plots/learning_curves.csv:
      template: scatter
      x: step
      y: score
      title: Training episodes
  - data/report/plots/reward_distribution.csv:
      template: bar_horizontal
      x: mean
      y: label
      title: Mean reward a step, by agent and situation
