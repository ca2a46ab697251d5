// Names go in as text, never as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A box in the pixels of an image whose longer side is `side`, with a label if there is a `text`.
function boxShape([x1, y1, x2, y2], colour, side, { text = "", style = "" } = {}) {
  const size = side / 36;
  const place = { x: x1 + size / 4, y: y1 + size, "font-size": size, "stroke-width": size / 3 };
  return shape(
    "g",
    { stroke: colour, class: style },
    shape("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1 }),
    ...(text ? [shape("text", place, text)] : []),
  );
}
