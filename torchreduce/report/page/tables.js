// Sorting a table by a column. Cells with no value stay at the end.
function sortBy(header) {
  const body = header.closest("table").tBodies[0], column = header.cellIndex;
  const isNumeric = [...body.rows].some((row) => row.cells[column].dataset.value);
  const before = header.getAttribute("aria-sort");
  const rises = before ? before === "descending" : !isNumeric;
  const rows = [...body.rows].map((row) => [row, row.cells[column]]);
  const isBlank = (cell) => Number(isNumeric && !cell.dataset.value);
  const compare = (a, b) =>
    isNumeric
      ? a.dataset.value - b.dataset.value || 0
      : a.textContent.localeCompare(b.textContent, undefined, {
        numeric: true,
      });
  rows.sort(([, a], [, b]) => isBlank(a) - isBlank(b) || (rises ? compare(a, b) : compare(b, a)));
  body.append(...rows.map(([row]) => row));
  for (const other of header.parentElement.cells) {
    other.removeAttribute("aria-sort");
  }
  header.setAttribute("aria-sort", rises ? "ascending" : "descending");
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}
