title: From raw text and labels to a packaged pipeline
description: |
  Copy this file into a folder, put your files in `assets/` there, and run `python -m weasel run all`.
  Any variable can be overridden, as in `--vars.minutes 20`. The package ends up in `packages/`.

vars:
  lang: en
  name: my_pipeline
  version: 0.1.0
  raw_text: assets/texts.jsonl
  train: assets/train.spacy
  # Only `evaluate` sees it.
  test: assets/test.spacy
  minutes: 10
  # With the teacher extra, try: --teacher FacebookAI/roberta-base
  init_options: --preset small
  run_options: --gpu-id -1
  evaluate_options: --seeds 3
  # sdist, wheel or none. The first two need: pip install build
  build: none

directories: [assets, configs, packages]

assets:
  - dest: ${vars.raw_text}
    description: Raw text, as like your real texts as you can get
  - dest: ${vars.train}
    description: Labels to train on
  - dest: ${vars.test}
    description: Labels to score on

workflows:
  all: [init, train, evaluate, package]

commands:
  - name: init
    help: Write a config for what the labels annotate
    script:
      - python -m nlp_pretrain init configs/config.cfg --overwrite --lang ${vars.lang} --train '${vars.train}' ${vars.init_options}
    deps: ["${vars.train}"]
    outputs: [configs/config.cfg]

  - name: train
    help: Train the pipeline. If it is interrupted, this continues it
    script:
      - python -m nlp_pretrain configs/config.cfg out --overwrite --paths.raw_text '${vars.raw_text}' --run.max_minutes ${vars.minutes} ${vars.run_options}
    deps: [configs/config.cfg, assets]
    outputs: [out/pipeline]

  - name: evaluate
    help: Compare it with the alternatives, and write out/report.html
    script:
      - python -m nlp_pretrain evaluate out --train '${vars.train}' --dev '${vars.test}' ${vars.evaluate_options}
      - python -m nlp_pretrain report out
    deps: [out/pipeline, "${vars.test}"]
    outputs: [out/evaluation.json, out/report.html]

  - name: package
    help: Make a package that pip installs, and that needs only spaCy
    script:
      - python -m spacy package out/pipeline packages --name ${vars.name} --version ${vars.version} --build ${vars.build} --force
    deps: [out/pipeline]
    outputs_no_cache: ["packages/${vars.lang}_${vars.name}-${vars.version}"]
