// The error browser: a gallery for each run, and one viewer for a large picture.
const CARDS = 8;
const MOST_BOXES = 100; // on a picture
const COLOURS = { hit: "#00c08b", ignored: "#9aa3ad", missed: "#ffb000" };
const colourOf = (finding) => COLOURS[finding.kind] ?? "#ff3b30";
const viewer = byId("viewer");

function lowestScore(run) {
  return byId("lowest").value === "" ? run.threshold : Math.fround(byId("lowest").value);
}

function filter() {
  const [label, kind] = [byId("browser-class").value, byId("kind").value];
  const isError = (found) => found.kind !== "hit" && found.kind !== "ignored";
  return (found) => (label === "all" || found.label === Number(label))
    && (kind === "all" || found.kind === kind || (kind === "error" && isError(found)));
}

// Pairs of an image and its findings that pass the filters, in the order of each one's first.
function matchingImages(run) {
  const [images, passes] = [new Map(), filter()];
  for (const found of findings(run, lowestScore(run))) {
    if (!passes(found)) continue;
    if (!images.has(found.image)) images.set(found.image, []);
    images.get(found.image).push(found);
  }
  if (byId("kind").value === "all" && byId("browser-class").value === "all") {
    for (const image of data.images.keys()) if (!images.has(image)) images.set(image, []);
  }
  const name = byId("search").value.trim().toLowerCase();
  return [...images].filter(([image]) => data.images[image][0].toLowerCase().includes(name));
}

const sideOf = (image) => Math.max(data.images[image][1], data.images[image][2]);

function photo(image, description, shapes) {
  const [, width, height, file] = data.images[image];
  const overlay = shape("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ...shapes);
  const onerror = (event) => {
    event.target.remove();
    byId("no-pictures").hidden = false;
  };
  const pictures = file ? [element("img", { src: file, alt: description, onerror })] : [];
  return element("div", { className: "photo framed" }, ...pictures, overlay);
}

function gallery(run) {
  const images = matchingImages(run);
  const cards = element("div", { className: "pictures" });
  const status = element("span", { className: "aside", role: "status" });
  let start = 0;
  const turn = (text, step) => element("button", { type: "button", onclick: () => show(start + step) }, text);
  const [earlier, later] = [turn("Previous", -CARDS), turn("Next", CARDS)];

  function card([image, found], place) {
    const name = data.images[image][0];
    const caption = found.length ? titleOf(run, found[0]) + (found.length > 1 ? `, and ${found.length - 1} more` : "") : "nothing";
    const shapes = found.slice(0, MOST_BOXES).map((each) => boxShape(placeOf(run, each), colourOf(each), sideOf(image)));
    const onclick = () => view(run, images, start + place);
    return element("button", { type: "button", onclick }, photo(image, `Image ${name}: ${caption}`, shapes), `${name} · ${caption}`);
  }

  function show(first) {
    if (first < 0 || first >= Math.max(1, images.length)) return;
    start = first;
    const end = Math.min(start + CARDS, images.length);
    cards.replaceChildren(...images.slice(start, end).map(card));
    [earlier.ariaDisabled, later.ariaDisabled] = [start === 0, end === images.length]; // They keep the focus.
    const cut = run.leftOut ? ` The weakest ${run.leftOut} detections are not in this page.` : "";
    const range = images.length ? `Images ${start + 1} to ${end} of ${images.length}` : "No such image";
    status.textContent = `${range}, from a score of ${lowestScore(run).toFixed(2)}.${cut}`;
  }

  show(0);
  const bar = element("div", { className: "controls" }, element("h3", {}, run.name), status, earlier, later);
  return element("div", { className: "gallery" }, bar, cards);
}

function view(run, images, place) {
  if (place < 0 || place >= images.length) return;
  const [image, passes] = [images[place][0], filter()];
  const [name, side] = [data.images[image][0], sideOf(image)];
  const own = [...findings(run, lowestScore(run))].filter((each) => each.image === image);
  const listed = [...own.filter(passes), ...own.filter((each) => !passes(each))].slice(0, MOST_BOXES);
  const truth = [...objects.image.keys()].filter((row) => objects.image[row] === image);
  const frame = photo(image, `Image ${name}, with its objects and the detections of ${run.name}`, []);

  function choose(chosen) {
    const marked = (each, style, text) => boxShape(placeOf(run, each), colourOf(each), side, { style, text });
    frame.lastChild.replaceChildren(
      ...listed.filter((each) => each !== chosen).map((each) => marked(each, "thin")),
      ...truth.map((row) => {
        const text = data.classes[objects.label[row]] + (objects.counts[row] ? "" : " (not counted)");
        const style = row === chosen?.object ? "truth target" : "truth thin";
        return boxShape(boxOf(objects, row), "#fff", side, { text, style });
      }),
      ...(chosen ? [marked(chosen, "dashed", chosen.kind === "missed" ? "" : titleOf(run, chosen))] : []),
    );
    buttons.forEach((button, index) => { button.ariaPressed = listed[index] === chosen; });
  }

  const buttons = listed.map((each) => {
    const button = element("button", { type: "button", onclick: () => choose(each), onfocus: () => choose(each) });
    button.append(element("b", {}, titleOf(run, each)), ` ${reasonFor(run, each)}`);
    button.style.borderLeftColor = colourOf(each);
    return button;
  });
  choose(listed[0]);
  byId("viewer-title").textContent = `${name} in ${run.name} (${place + 1} of ${images.length})`;
  byId("viewer-photo").replaceChildren(frame);
  const hadFocus = byId("reasons").contains(document.activeElement);
  byId("reasons").replaceChildren(...buttons.map((button) => element("li", {}, button)));
  if (own.length > listed.length) {
    byId("reasons").append(element("li", { className: "aside" }, `And ${own.length - listed.length} more: narrow the filters to see them.`));
  }
  if (hadFocus) byId("close").focus();
  byId("earlier").onclick = () => view(run, images, place - 1);
  byId("later").onclick = () => view(run, images, place + 1);
  if (!viewer.open) viewer.showModal();
}

function refresh() {
  // The page never gets shorter, or the browser would scroll the reader away.
  const galleries = byId("galleries");
  galleries.style.minHeight = `${galleries.offsetHeight}px`;
  galleries.replaceChildren(...runs.map(gallery));
}

function pickClass(label) {
  for (const picker of document.querySelectorAll(".picker")) picker.value = label;
  for (const part of document.querySelectorAll("[data-class]")) part.hidden = part.dataset.class !== label;
  refresh();
}

for (const picker of document.querySelectorAll(".picker")) picker.onchange = () => pickClass(picker.value);
for (const id of ["kind", "lowest", "search"]) byId(id).oninput = refresh;
byId("close").onclick = () => viewer.close();
viewer.onkeydown = ({ key }) => ({ ArrowLeft: byId("earlier"), ArrowRight: byId("later") })[key]?.click();
window.addEventListener("pageshow", () => pickClass(byId("class").value)); // A reload restores the filters.
