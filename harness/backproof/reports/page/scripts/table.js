// The table of families is one tab stop, with the arrow keys moving inside it.

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// The nearest cell in one direction that has results.
function neighbour(link, [down, across]) {
  const { rows } = link.closest("table");
  let [row, column] = [link.closest("tr").rowIndex, link.closest("td").cellIndex];
  for (let cell; (cell = rows[(row += down)]?.cells[(column += across)]);) {
    if (cell.querySelector("a")) return cell.querySelector("a");
  }
}

function steerByKeys(table) {
  let stop = table.querySelector("a");
  if (!stop) return;
  stop.tabIndex = 0;
  table.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    (stop = target).tabIndex = 0;
  });
  table.addEventListener("keydown", (event) => {
    if (!MOVES[event.key] || event.altKey || event.metaKey) return;
    neighbour(event.target, MOVES[event.key])?.focus();
    event.preventDefault();
  });
}
