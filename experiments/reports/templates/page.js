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
      if (column === 0) {
        return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      }
      const [x, y] = [a.dataset.value, b.dataset.value];
      return (x === "") - (y === "") || sign * (x - y); // Undefined scores always go last.
    };
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  });
}

const picker = document.getElementById("class");
const showClass = () => {
  for (const part of document.querySelectorAll("[data-class]")) {
    part.hidden = part.dataset.class !== picker.value;
  }
};
if (picker) {
  picker.addEventListener("change", showClass);
  window.addEventListener("pageshow", showClass); // Browsers restore the choice on a reload.
}
