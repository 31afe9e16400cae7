# `plan` checks params.yaml and writes each stage's own settings to the file that the stage reads and DVC hashes.
# It runs every time, since only it knows which of your files and modules the studies read.
# Outputs persist, so that DVC deletes no file of yours in them. Each stage replaces its own files.
stages:
  plan:
    cmd: llmens plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/plan:
          persist: true

  train:
    foreach: ${studies}
    do:
      cmd: llmens train ${key} --planned
      deps:
        - data/plan/studies/${key}/train.json
      outs:
        - data/studies/${key}/train:
            persist: true

  situations:
    foreach: ${studies}
    do:
      cmd: llmens situations ${key} --planned
      deps:
        - data/plan/studies/${key}/situations.json
      outs:
        - data/studies/${key}/situations:
            persist: true

  sample:
    foreach: ${studies}
    do:
      cmd: llmens sample ${key} --planned
      deps:
        - data/plan/studies/${key}/sample.json
        - data/studies/${key}/train
      outs:
        - data/studies/${key}/sample:
            persist: true

  label:
    foreach: ${studies}
    do:
      cmd: llmens label ${key} --planned
      deps:
        - data/plan/studies/${key}/label.json
        - data/studies/${key}/train
        - data/studies/${key}/situations
        - data/studies/${key}/sample
      outs:
        - data/studies/${key}/label:
            persist: true

  aggregate:
    foreach: ${studies}
    do:
      cmd: llmens aggregate ${key} --planned
      deps:
        - data/plan/studies/${key}/aggregate.json
        - data/studies/${key}/situations
        - data/studies/${key}/sample
        - data/studies/${key}/label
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
      outs:
        - data/studies/${key}/evaluate:
            persist: true

  report:
    cmd: llmens report --planned
    deps:
      - data/plan/report
      - data/studies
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
      template: line_per_agent
      x: step
      y: score
      title: Training episodes
  - data/report/plots/reward_distribution.csv:
      template: bar_horizontal
      x: mean
      y: label
      title: Mean reward a step, by agent and situation
