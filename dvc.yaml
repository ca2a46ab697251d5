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
    - artifacts/digests/proposals.json
    - artifacts/prepare.json
    params:
    - proposals
    outs:
    - artifacts/proposals.json:
        persist: true
    - artifacts/carried/proposals:
        persist: true
  finetune:
    cmd: rcnn run finetune
    deps:
    - artifacts/digests/finetune.json
    - artifacts/proposals.json
    params:
    - backbone
    - warp
    - finetune
    outs:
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
    - artifacts/digests/features.json
    - artifacts/finetune.json
    params:
    - features
    outs:
    - artifacts/features.json:
        persist: true
    - artifacts/carried/features:
        persist: true
    - results/warps.jpg:
        persist: true
  svm:
    cmd: rcnn run svm
    deps:
    - artifacts/digests/svm.json
    - artifacts/features.json
    params:
    - svm
    - detect.scorer
    - evaluate.split
    outs:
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
    - artifacts/digests/regression.json
    - artifacts/features.json
    params:
    - regression
    - evaluate.split
    outs:
    - artifacts/regression.json:
        persist: true
    - artifacts/carried/regression:
        persist: true
  detect:
    cmd: rcnn run detect
    deps:
    - artifacts/digests/detect.json
    - artifacts/svm.json
    - artifacts/regression.json
    params:
    - detect
    outs:
    - artifacts/detect.json:
        persist: true
    - artifacts/carried/detect:
        persist: true
    - results/detections:
        persist: true
    - results/model.safetensors:
        persist: true
  evaluate:
    cmd: rcnn run evaluate
    deps:
    - artifacts/digests/evaluate.json
    - artifacts/detect.json
    params:
    - evaluate
    outs:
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
    - artifacts/digests/report.json
    - artifacts/evaluate.json
    outs:
    - artifacts/report.json:
        persist: true
    - artifacts/carried/report:
        persist: true
    - results/report.html:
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
