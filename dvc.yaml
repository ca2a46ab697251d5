# rcnn keeps its own stages here up to date, and leaves alone whatever you add.
stages:
  scenes:
    cmd: rcnn scenes scenes --images 60
    outs:
    - scenes
  digests:
    cmd: rcnn digests
    always_changed: true
    deps:
    - scenes
    outs:
    - artifacts/digests/prepare.json:
        persist: true
    - artifacts/digests/proposals.json:
        persist: true
    - artifacts/digests/finetune.json:
        persist: true
    - artifacts/digests/features.json:
        persist: true
    - artifacts/digests/svm.json:
        persist: true
    - artifacts/digests/regression.json:
        persist: true
    - artifacts/digests/detect.json:
        persist: true
    - artifacts/digests/evaluate.json:
        persist: true
    - artifacts/digests/report.json:
        persist: true
  prepare:
    cmd: rcnn run prepare
    deps:
    - artifacts/digests/prepare.json
    params:
    - data
    outs:
    - artifacts/digests/prepare.ran:
        persist: true
    - artifacts/prepare.json:
        persist: true
    - artifacts/carried/prepare:
        persist: true
    - results/splits/train.txt:
        persist: true
    - results/splits/validation.txt:
        persist: true
    - results/splits/test.txt:
        persist: true
  proposals:
    cmd: rcnn run proposals
    deps:
    - artifacts/digests/prepare.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    params:
    - proposals
    outs:
    - artifacts/digests/proposals.ran:
        persist: true
    - artifacts/proposals.json:
        persist: true
    - artifacts/carried/proposals:
        persist: true
  finetune:
    cmd: rcnn run finetune
    deps:
    - artifacts/digests/proposals.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    params:
    - backbone
    - warp
    - finetune
    outs:
    - artifacts/digests/finetune.ran:
        persist: true
    - artifacts/finetune.json:
        persist: true
    - artifacts/carried/finetune:
        persist: true
    - results/plots/finetune.csv:
        cache: false
        persist: true
  features:
    cmd: rcnn run features
    deps:
    - artifacts/digests/finetune.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    params:
    - features
    outs:
    - artifacts/digests/features.ran:
        persist: true
    - artifacts/features.json:
        persist: true
    - artifacts/carried/features:
        persist: true
    - results/warps.jpg:
        persist: true
  svm:
    cmd: rcnn run svm
    deps:
    - artifacts/digests/features.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    - artifacts/digests/svm.json
    params:
    - svm
    - detect.scorer
    - evaluate.split
    outs:
    - artifacts/digests/svm.ran:
        persist: true
    - artifacts/svm.json:
        persist: true
    - artifacts/carried/svm:
        persist: true
    - results/plots/mining.csv:
        cache: false
        persist: true
  regression:
    cmd: rcnn run regression
    deps:
    - artifacts/digests/features.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    - artifacts/digests/regression.json
    params:
    - regression
    - evaluate.split
    outs:
    - artifacts/digests/regression.ran:
        persist: true
    - artifacts/regression.json:
        persist: true
    - artifacts/carried/regression:
        persist: true
  detect:
    cmd: rcnn run detect
    deps:
    - artifacts/digests/svm.ran
    - artifacts/digests/regression.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    - artifacts/digests/svm.json
    - artifacts/digests/regression.json
    - artifacts/digests/detect.json
    params:
    - detect
    outs:
    - artifacts/digests/detect.ran:
        persist: true
    - artifacts/detect.json:
        persist: true
    - artifacts/carried/detect:
        persist: true
    - results/detections:
        persist: true
    - results/coco_results.json:
        persist: true
    - results/model.safetensors:
        persist: true
  evaluate:
    cmd: rcnn run evaluate
    deps:
    - artifacts/digests/detect.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    - artifacts/digests/svm.json
    - artifacts/digests/regression.json
    - artifacts/digests/detect.json
    - artifacts/digests/evaluate.json
    params:
    - evaluate
    outs:
    - artifacts/digests/evaluate.ran:
        persist: true
    - artifacts/evaluate.json:
        persist: true
    - artifacts/carried/evaluate:
        persist: true
    - results/details.json:
        persist: true
    - results/metrics.json:
        cache: false
        persist: true
    - results/plots/ap.csv:
        cache: false
        persist: true
    - results/plots/precision_recall.csv:
        cache: false
        persist: true
    metrics:
    - results/summary.json:
        cache: false
        persist: true
  report:
    cmd: rcnn run report
    deps:
    - artifacts/digests/evaluate.ran
    - artifacts/digests/prepare.json
    - artifacts/digests/proposals.json
    - artifacts/digests/finetune.json
    - artifacts/digests/features.json
    - artifacts/digests/svm.json
    - artifacts/digests/regression.json
    - artifacts/digests/detect.json
    - artifacts/digests/evaluate.json
    - artifacts/digests/report.json
    outs:
    - artifacts/digests/report.ran:
        persist: true
    - artifacts/report.json:
        persist: true
    - artifacts/carried/report:
        persist: true
    - results/report.html:
        persist: true
    - results/report-pictures:
        persist: true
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
