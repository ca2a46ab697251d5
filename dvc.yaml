# rcnn keeps its own stages here up to date, and leaves alone the ones that you add.
stages:
  scenes:
    cmd: rcnn scenes scenes --images 60
    outs:
    - scenes
  prepare:
    cmd: rcnn run prepare
    deps:
    - ${data.path}
    - pipeline/datasets/annotation.py
    - pipeline/datasets/coco.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/datasets/reading.py
    - pipeline/datasets/source.py
    - pipeline/datasets/text.py
    - pipeline/datasets/voc.py
    - pipeline/images.py
    - stages/prepare.py
    - stages/run.py
    params:
    - data
    outs:
    - artifacts/prepare.json
    - results/splits
  proposals:
    cmd: rcnn run proposals
    deps:
    - artifacts/prepare.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/detections.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - pipeline/scoring/coverage.py
    - pipeline/scoring/matching.py
    - pipeline/scoring/precision.py
    - pipeline/search/budget.py
    - pipeline/search/edges.py
    - pipeline/search/grouping.py
    - pipeline/search/imported.py
    - pipeline/search/segmentation.py
    - pipeline/search/segments.py
    - pipeline/search/selective.py
    - stages/proposals.py
    - stages/run.py
    params:
    - proposals
    outs:
    - artifacts/proposals.json
  finetune:
    cmd: rcnn run finetune
    deps:
    - artifacts/proposals.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/network/backbones.py
    - pipeline/network/devices.py
    - pipeline/network/extractor.py
    - pipeline/network/finetuning.py
    - pipeline/network/pretrained.py
    - pipeline/network/sampling.py
    - pipeline/network/spec.py
    - pipeline/network/threads.py
    - pipeline/network/tiles.py
    - pipeline/network/warp.py
    - pipeline/network/winograd.py
    - pipeline/regions.py
    - stages/finetune.py
    - stages/inputs.py
    - stages/run.py
    - stages/tables.py
    params:
    - backbone
    - warp
    - finetune
    outs:
    - artifacts/finetune.json
    - results/plots/finetune.csv:
        cache: false
  features:
    cmd: rcnn run features
    deps:
    - artifacts/finetune.json
    - cache/shards.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/drawing.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/network/backbones.py
    - pipeline/network/devices.py
    - pipeline/network/extractor.py
    - pipeline/network/spec.py
    - pipeline/network/threads.py
    - pipeline/network/tiles.py
    - pipeline/network/warp.py
    - pipeline/network/winograd.py
    - pipeline/regions.py
    - stages/extraction.py
    - stages/features.py
    - stages/inputs.py
    - stages/previews.py
    - stages/run.py
    params:
    - features
    outs:
    - artifacts/features.json
    - results/warps.jpg
  svm:
    cmd: rcnn run svm
    deps:
    - artifacts/features.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/network/spec.py
    - pipeline/regions.py
    - pipeline/scaling.py
    - pipeline/scorer.py
    - pipeline/svm/mining.py
    - pipeline/svm/pool.py
    - pipeline/svm/solvers.py
    - stages/inputs.py
    - stages/run.py
    - stages/svm.py
    - stages/tables.py
    params:
    - svm
    - detect.scorer
    - evaluate.split
    outs:
    - artifacts/svm.json
    - results/plots/mining.csv:
        cache: false
  regression:
    cmd: rcnn run regression
    deps:
    - artifacts/features.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/network/spec.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - stages/inputs.py
    - stages/regression.py
    - stages/run.py
    params:
    - regression
    - evaluate.split
    outs:
    - artifacts/regression.json
  detect:
    cmd: rcnn run detect
    deps:
    - artifacts/svm.json
    - artifacts/regression.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/annotation.py
    - pipeline/datasets/coco.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/datasets/results.py
    - pipeline/datasets/text.py
    - pipeline/detections.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/model.py
    - pipeline/network/spec.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - pipeline/scorer.py
    - pipeline/scoring/matching.py
    - pipeline/scoring/threshold.py
    - stages/detect.py
    - stages/export.py
    - stages/inputs.py
    - stages/run.py
    params:
    - detect
    outs:
    - artifacts/detect.json
    - results/detections
    - results/model.safetensors
  evaluate:
    cmd: rcnn run evaluate
    deps:
    - artifacts/detect.json
    - cache/shards.py
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/detections.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/network/spec.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - pipeline/scoring/coverage.py
    - pipeline/scoring/matching.py
    - pipeline/scoring/precision.py
    - stages/evaluate.py
    - stages/inputs.py
    - stages/run.py
    - stages/tables.py
    params:
    - evaluate
    outs:
    - artifacts/evaluate.json
    - results/details.json
    - results/plots/ap.csv:
        cache: false
    - results/plots/precision_recall.csv:
        cache: false
    metrics:
    - results/metrics.json:
        cache: false
  report:
    cmd: rcnn run report
    deps:
    - artifacts/evaluate.json
    - cache/shards.py
    - experiments/assessment.py
    - experiments/comparison.py
    - experiments/provenance.py
    - experiments/report.py
    - experiments/reports/charts.py
    - experiments/reports/comparison_page.py
    - experiments/reports/pages.py
    - experiments/reports/pictures.py
    - experiments/reports/tables.py
    - experiments/reports/templates/base.html
    - experiments/reports/templates/comparison.html
    - experiments/reports/templates/layers.html
    - experiments/reports/templates/page.js
    - experiments/reports/templates/parts.html
    - experiments/reports/templates/study.html
    - experiments/reports/templates/style.css
    - experiments/scenes.py
    - experiments/units.py
    - experiments/workspaces.py
    - pipeline/boxes.py
    - pipeline/datasets/annotation.py
    - pipeline/datasets/coco.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/datasets/reading.py
    - pipeline/datasets/results.py
    - pipeline/datasets/source.py
    - pipeline/datasets/text.py
    - pipeline/datasets/voc.py
    - pipeline/detections.py
    - pipeline/drawing.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/network/spec.py
    - pipeline/network/warp.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - pipeline/scorer.py
    - pipeline/scoring/bootstrap.py
    - pipeline/scoring/diagnosis.py
    - pipeline/scoring/matching.py
    - pipeline/scoring/precision.py
    - pipeline/svm/mining.py
    - pipeline/svm/pool.py
    - pipeline/svm/solvers.py
    - stages/inputs.py
    - stages/previews.py
    - stages/run.py
    - stages/tables.py
    outs:
    - artifacts/report.json
    - results/report.html
plots:
- results/plots/finetune.csv:
    x: step
    y:
    - loss
    - held_out_loss
    - held_out_accuracy
    title: Fine-tuning
- results/plots/mining.csv:
    x: images
    y: negatives
    title: Mined negatives
- results/plots/ap.csv:
    template: bar_horizontal
    x: ap
    y: class
    title: AP
- results/plots/precision_recall.csv:
    x: recall
    y: precision
    title: Mean precision against recall
