const byId = (id) => document.getElementById(id);

// Numbers within names go by their value, so that 0.55 comes between 0.5 and 0.6.
function compareNames(a, b) {
  const [first, second] = [a, b].map((name) => name.split(/((?:(?<==)-)?\d+(?:\.\d+)?(?:e-\d+)?)/));
  for (let i = 0; i < Math.min(first.length, second.length); i++) {
    const order = i % 2 ? first[i] - second[i] : first[i].localeCompare(second[i]);
    if (order) return order;
  }
  return first.length - second.length;
}

// Numbers sort best first, names from A to Z, and a second click turns the order round.
for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const column = heading.cellIndex;
    const was = heading.getAttribute("aria-sort");
    const ascending = was ? was === "descending" : column === 0;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const body = heading.closest("table").tBodies[0];
    const sign = ascending ? 1 : -1;
    const compare = (a, b) => {
      const [x, y] = [a, b].map((cell) => cell.dataset.value ?? cell.textContent);
      if (column === 0) return sign * compareNames(x, y);
      return (x === "") - (y === "") || sign * (x - y); // Undefined scores always go last.
    };
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  });
}

// What is too wide says so, and the keyboard can scroll it.
for (const frame of document.querySelectorAll(".scroll")) {
  const hint = Object.assign(document.createElement("p"), { className: "more aside" });
  frame.before(hint);
  const update = () => {
    const rest = frame.scrollWidth - frame.clientWidth;
    const [isLeft, isRight] = [frame.scrollLeft > 1, frame.scrollLeft < rest - 1];
    hint.textContent = rest > 1 ? `${isLeft ? "← " : ""}Scroll sideways for more${isRight ? " →" : ""}` : "";
    frame.tabIndex = rest > 1 ? 0 : -1;
    const fixed = frame.querySelector("th")?.offsetWidth ?? 0;
    frame.classList.toggle("loose", fixed > 0.55 * frame.clientWidth); // It would cover the rest.
    frame.style.scrollPaddingLeft = `${frame.classList.contains("loose") ? 0 : fixed}px`;
  };
  frame.addEventListener("scroll", update);
  frame.addEventListener("focusin", ({ target }) => {
    const cell = target.closest("th");
    if (cell?.cellIndex && target.matches(":focus-visible")) cell.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  new ResizeObserver(update).observe(frame);
}

// Paper cannot scroll. There each row of a wide table wraps, and each figure carries its heading.
for (const table of document.querySelectorAll(".scroll table")) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => [...cell.childNodes].map((part) => part.textContent).join("\n"));
  if (headings.length <= 7) continue;
  table.classList.add("wide");
  for (const cell of table.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
}
window.addEventListener("beforeprint", () => {
  for (const part of document.querySelectorAll("details")) part.open = true;
});
