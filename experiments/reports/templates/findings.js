// What each run found and missed, from the packed arrays of `data`, and the reason in words.
const ARRAYS = { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, i4: Int32Array, f4: Float32Array };

function unpacked(fields) {
  return Object.fromEntries(Object.entries(fields).map(([name, [type, text]]) => {
    const letters = atob(text);
    const bytes = new Uint8Array(letters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
    return [name, new ARRAYS[type](bytes.buffer)];
  }));
}

const objects = unpacked(data.objects);
const runs = data.runs.map((run) => ({ ...run, detections: unpacked(run.detections), objects: unpacked(run.objects) }));
const boxOf = (fields, row) => [...fields.box.subarray(4 * row, 4 * row + 4)];
const areas = Array.from(objects.label, (_, row) => {
  const [x1, y1, x2, y2] = boxOf(objects, row);
  return (x2 - x1) * (y2 - y1);
});
const largestFirst = [...areas.keys()].sort((a, b) => areas[b] - areas[a]);

// The detections that score `lowest` or more, best first, and then the objects that those miss.
function* findings(run, lowest) {
  const found = run.detections;
  for (let row = 0; row < found.score.length && found.score[row] >= lowest; row++) {
    const kind = data.kinds[found.kind[row]];
    yield { kind, row, image: found.image[row], label: found.label[row], object: found.object[row] };
  }
  for (const row of largestFirst) {
    if (objects.counts[row] && !(run.objects.score[row] >= lowest)) {
      yield { kind: "missed", row, image: objects.image[row], label: objects.label[row], object: row };
    }
  }
}

const placeOf = (run, { kind, row }) => boxOf(kind === "missed" ? objects : run.detections, row);

function titleOf(run, { kind, row, label }) {
  return `${data.classes[label]} ${kind === "missed" ? "missed" : `${run.detections.score[row].toFixed(2)} ${kind}`}`;
}

function reasonFor(run, { kind, row, label, object }) {
  const iou = ((kind === "missed" ? run.objects : run.detections).iou[row] / 100).toFixed(2);
  const [own, other] = [data.classes[label], data.classes[objects.label[object]]];
  if (kind === "missed") {
    const score = run.objects.score[row];
    if (!Number.isNaN(score)) return `It is hit only at a score of ${score.toFixed(2)}, below the lowest that is shown.`;
    if (iou >= data.matchIou) return `A detection has an IoU of ${iou} with it, but fits another ${own} better, and can hit only that.`;
    if (iou > 0) return `The best detection of ${own} has an IoU of ${iou} with it, and a hit needs ${data.matchIou}.`;
    return `No detection of ${own} touches it, at any score.`;
  }
  return {
    hit: `Right: it has an IoU of ${iou} with this ${own}.`,
    Dupe: `A second box: it has an IoU of ${iou} with this ${own}, but a better detection has hit that already.`,
    Loc: objects.counts[object]
      ? `A poor box: it has an IoU of ${iou} with this ${own}, and a hit needs ${data.matchIou}.`
      : `A poor box: it touches a crowd or a difficult ${own}, with an IoU of ${iou}, but too loosely to be left uncounted.`,
    Sim: `The wrong class: it lies on this ${other}, a similar class, with an IoU of ${iou}.`,
    Oth: `The wrong class: it lies on this ${other}, with an IoU of ${iou}.`,
    BG: "Background: it has an IoU below 0.1 with every labelled object.",
    ignored: "Not counted: it lies on a difficult object, or in a crowd.",
  }[kind];
}
