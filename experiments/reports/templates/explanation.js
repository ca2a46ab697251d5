const [scoreSlider, iouSlider, overlay] = ["score", "iou", "boxes"].map(byId);
const side = Math.max(overlay.viewBox.baseVal.width, overlay.viewBox.baseVal.height);

function verdict([score, rival, iou], before) {
  const why = rival === null ? "it overlaps no better box" : `IoU ${iou.toFixed(2)} with #${rival + 1}`;
  if (score === null) return `dropped: ${why}`;
  return `${score < before ? `lowered to ${score.toFixed(2)}` : "kept"}: ${why}`;
}

function show() {
  const lowest = data.scores[scoreSlider.value];
  const decisions = data.decisions[iouSlider.value];
  for (const [slider, text] of [[scoreSlider, lowest.toFixed(2)], [iouSlider, data.ious[iouSlider.value].toFixed(2)]]) {
    byId(`${slider.id}-shown`).value = text;
    slider.setAttribute("aria-valuetext", text);
  }
  const reaching = data.candidates.filter((each) => each.score >= lowest);
  const isKept = (index) => decisions[index][0] !== null && decisions[index][0] >= lowest;
  const kept = reaching.filter((_, index) => isKept(index)).reverse();

  const draw = (...pointed) => overlay.replaceChildren(
    ...kept.map(({ box, colour, label, score, confidence }) => {
      const figure = confidence === null ? score.toFixed(2) : `${Math.round(100 * confidence)}%`;
      return boxShape(box, colour, side, { text: `${label} ${figure}`, style: "kept" });
    }),
    ...pointed,
  );
  const rows = reaching.map((each, index) => {
    const rival = data.candidates[decisions[index][1]];
    const point = () => draw(
      ...(rival ? [boxShape(rival.box, "#fff", side)] : []),
      boxShape(each.box, "#ffd400", side, { style: "dashed" }),
    );
    const cells = [`#${index + 1} ${each.label}`, each.score.toFixed(2), verdict(decisions[index], each.score)];
    return element(
      "tr",
      { tabIndex: 0, className: isKept(index) ? "gain" : "", onmouseenter: point, onfocus: point, onmouseleave: () => draw(), onblur: () => draw() },
      ...cells.map((text) => element("td", {}, text)),
    );
  });
  draw();
  byId("decisions").replaceChildren(...rows);
  byId("count").textContent = `Candidates that reach this score: ${reaching.length}. Kept by NMS: ${kept.length}.`;
}

function reset() {
  Object.assign(scoreSlider, { max: data.scores.length - 1, value: data.score, oninput: show });
  Object.assign(iouSlider, { max: data.ious.length - 1, value: data.iou, oninput: show });
  show();
}

byId("reset").onclick = reset;
reset();
