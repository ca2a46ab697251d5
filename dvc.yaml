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
    - pipeline/errors.py
    - pipeline/images.py
    - stages/prepare.py
    params:
    - data
    outs:
    - artifacts/prepare.json
    - results/splits
  proposals:
    cmd: rcnn run proposals
    deps:
    - artifacts/prepare.json
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/errors.py
    - pipeline/images.py
    - pipeline/search/grouping.py
    - pipeline/search/imported.py
    - pipeline/search/regions.py
    - pipeline/search/segmentation.py
    - pipeline/search/selective.py
    - stages/proposals.py
    params:
    - proposals
    outs:
    - artifacts/proposals.json
  finetune:
    cmd: rcnn run finetune
    deps:
    - artifacts/proposals.json
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/errors.py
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
    - pipeline/network/warp.py
    - pipeline/network/winograd.py
    - stages/finetune.py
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
    - pipeline/datasets/dataset.py
    - pipeline/errors.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/network/backbones.py
    - pipeline/network/devices.py
    - pipeline/network/extractor.py
    - pipeline/network/spec.py
    - pipeline/network/warp.py
    - pipeline/network/winograd.py
    - stages/features.py
    params:
    - features
    outs:
    - artifacts/features.json
    - results/warps.jpg
  svm:
    cmd: rcnn run svm
    deps:
    - artifacts/features.json
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/errors.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/regions.py
    - pipeline/scaling.py
    - pipeline/scorer.py
    - pipeline/svm/mining.py
    - pipeline/svm/pool.py
    - pipeline/svm/solvers.py
    - stages/svm.py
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
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/errors.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - stages/regression.py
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
    - pipeline/boxes.py
    - pipeline/datasets/annotation.py
    - pipeline/datasets/coco.py
    - pipeline/datasets/dataset.py
    - pipeline/datasets/files.py
    - pipeline/datasets/results.py
    - pipeline/datasets/text.py
    - pipeline/detections.py
    - pipeline/errors.py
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
    - pipeline/boxes.py
    - pipeline/datasets/dataset.py
    - pipeline/detections.py
    - pipeline/errors.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
    - pipeline/regions.py
    - pipeline/regression.py
    - pipeline/scaling.py
    - pipeline/scoring/coverage.py
    - pipeline/scoring/matching.py
    - pipeline/scoring/precision.py
    - stages/evaluate.py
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
    - experiments/assessment.py
    - experiments/comparison.py
    - experiments/presets.py
    - experiments/provenance.py
    - experiments/report.py
    - experiments/reports/charts.py
    - experiments/reports/comparison_page.py
    - experiments/reports/pages.py
    - experiments/reports/pictures.py
    - experiments/reports/tables.py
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
    - pipeline/errors.py
    - pipeline/features.py
    - pipeline/images.py
    - pipeline/labels.py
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
