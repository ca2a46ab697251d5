# Every key is described in classic-rcnn's docs/parameters.md.
method:
  name: rcnn
data:
  path: scenes
  train_split: null
  test_split: null
  max_train_images: null
  max_test_images: null
proposals:
  method: selective
  max_boxes: 100
  max_train_boxes: null
  keep: auto
  working_size: 500
  min_side: 20
  seed: 0
  file: null
  layout: null
  options: {}
backbone:
  name: resnet18.a1_in1k
  weights: null
  precision: auto
  options: {}
warp:
  size: 128
  context: 16
  mode: warp
finetune:
  iterations: 0
  scope: head
  width: 512
  positive_iou: 0.5
  batch_size: 128
  foreground_fraction: 0.25
  learning_rate: 0.001
  head_rate_factor: 10.0
  decay_every: 0.8
  momentum: 0.9
  weight_decay: 0.0005
  mirror: true
  freeze_batch_norm: true
  seed: 0
features:
  layer: fc7
svm:
  negative_iou: 0.3
  c: 0.001
  positive_weight: 2.0
  passes: 1
  solver: warm
regression:
  min_iou: 0.6
  penalty: 1000.0
detect:
  scorer: svm
  nms_iou: 0.3
  max_per_image: 100
  mean_per_image: 40
  suppression: greedy
  options: {}
  calibrate: true
evaluate:
  match_iou: 0.5
  metric: auto
  split: test
