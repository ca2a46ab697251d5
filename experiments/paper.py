"""Published figures: Girshick, Donahue, Darrell and Malik (arXiv 1311.2524v5), VOC 2007 test."""

VOC_CLASSES = [
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
]  # fmt: skip
VOC_IMAGES = (5011, 4952)

# AP in percent for each of VOC_CLASSES, then mAP, by network and row of the layer study.
_ROWS = {
    ("alexnet", "pool5"): "51.8 60.2 36.4 27.8 23.2 52.8 60.6 49.2 18.3 47.8 "
    "44.3 40.8 56.6 58.7 42.4 23.4 46.1 36.7 51.3 55.7 44.2",
    ("alexnet", "fc6"): "59.3 61.8 43.1 34.0 25.1 53.1 60.6 52.8 21.7 47.8 "
    "42.7 47.8 52.5 58.5 44.6 25.6 48.3 34.0 53.1 58.0 46.2",
    ("alexnet", "fc7"): "57.6 57.9 38.5 31.8 23.7 51.2 58.9 51.4 20.0 50.5 "
    "40.9 46.0 51.6 55.9 43.3 23.3 48.1 35.3 51.0 57.4 44.7",
    ("alexnet", "FT pool5"): "58.2 63.3 37.9 27.6 26.1 54.1 66.9 51.4 26.7 55.5 "
    "43.4 43.1 57.7 59.0 45.8 28.1 50.8 40.6 53.1 56.4 47.3",
    ("alexnet", "FT fc6"): "63.5 66.0 47.9 37.7 29.9 62.5 70.2 60.2 32.0 57.9 "
    "47.0 53.5 60.1 64.2 52.2 31.3 55.0 50.0 57.7 63.0 53.1",
    ("alexnet", "FT fc7"): "64.2 69.7 50.0 41.9 32.0 62.6 71.0 60.7 32.7 58.5 "
    "46.5 56.1 60.6 66.8 54.2 31.5 52.8 48.9 57.9 64.7 54.2",
    ("alexnet", "FT fc7 BB"): "68.1 72.8 56.8 43.0 36.8 66.3 74.2 67.6 34.4 63.5 "
    "54.5 61.2 69.1 68.6 58.7 33.4 62.9 51.1 62.5 64.8 58.5",
    ("vgg16", "FT fc7"): "71.6 73.5 58.1 42.2 39.4 70.7 76.0 74.5 38.7 71.0 "
    "56.9 74.5 67.9 69.6 59.3 35.7 62.1 64.0 66.5 71.2 62.2",
    ("vgg16", "FT fc7 BB"): "73.4 77.0 63.4 45.4 44.6 75.1 78.1 79.8 40.5 73.7 "
    "62.2 79.4 78.1 73.1 64.2 35.6 66.8 67.2 70.4 71.1 66.0",
}

# mAP with VGG16, trained on VOC 2007 trainval alone, from each method's own paper.
LINEAGE = {"rcnn": 0.660, "spp": 0.631, "fast": 0.669, "faster": 0.699}

FINDINGS = {
    "svm.negative_iou": "The paper chose 0.3; 0.5 cost it 5 points of mAP, and 0 cost 4.",
    "warp.context": "In the paper, warping with 16 pixels of context won by 3 to 5 points.",
    "warp.mode": "In the paper, plain warping with context beat the squares by 3 to 5 points.",
    "detect.scorer": "The paper has 54.2 with SVMs and 50.9 with the softmax, before regression.",
    "features.layer": "The paper has pool5 44.2, fc6 46.2, fc7 44.7; fine-tuned, 47.3, 53.1, 54.2.",
    "finetune.positive_iou": "The paper uses 0.5, and does not sweep it.",
    "regression.min_iou": "The paper chose 0.6 on a validation set, and gives no curve.",
    "detect.nms_iou": "The original code uses 0.3 for every class.",
}
# The same, as changes in mAP from the paper's own choice, where it gives a number.
CHANGES = {"svm.negative_iou": {0: -0.04, 0.3: 0.0, 0.5: -0.05}}


def published(network: str, row: str) -> list[float] | None:
    """AP by class and then mAP, as fractions, if the paper has that row for that network."""
    figures = _ROWS.get((network, row))
    return [round(float(each) / 100, 3) for each in figures.split()] if figures else None
