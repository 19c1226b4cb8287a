const MOST_PAIRS = 10;

// A matrix comes whole, as its cells, or as an excerpt whose last class stands for all others.
function unpacked(matrix) {
  const names = matrix.classes
    ? [...matrix.classes.map((place) => data.labels[place]), "(all others)"]
    : data.labels;
  const cells = matrix.cells ?? matrix;
  const rows = names.map((_, row) => cells.slice(row * names.length, (row + 1) * names.length));
  const errors = () =>
    rows
      .flatMap((amounts, row) => amounts.map((amount, column) => [row, column, amount, sum(amounts)]))
      .filter(([row, column, amount]) => row !== column && amount > 0)
      .sort((a, b) => b[2] - a[2])
      .slice(0, MOST_PAIRS);
  // No event's truth is the lack of an answer, so that is a column without a row.
  const noRow = !data.hasNoAnswer ? -1 : (matrix.classes ?? [...names.keys()]).indexOf(data.labels.length - 1);
  return { names, rows, noRow, pairs: matrix.pairs ?? errors(), isExcerpt: Boolean(matrix.classes) };
}

const compactText = (amount) =>
  amount < 1000 ? amountText(amount) : amount.toLocaleString("en", { notation: "compact" });

function heatmap({ names, rows, noRow, isExcerpt }) {
  const size = names.length;
  const text = (className, name) => element("div", { className, title: name }, name);
  const cell = (row, column) => {
    const [amount, total] = [rows[row][column], sum(rows[row])];
    const share = total ? amount / total : 0;
    const title = `${names[row]} → ${names[column]}: ${amountText(amount)}`;
    const written = size <= 3 ? amountText(amount) : size <= 13 && amount > 0 && compactText(amount);
    const made = element("div", { className: "cell", title }, written, size <= 5 && total > 0 && small(percent(share)));
    // The last cell of an excerpt mixes hits with errors, so it takes neither colour.
    const isMixed = isExcerpt && row === size - 1 && column === row;
    const hue = isMixed ? "faint" : row === column ? "main" : "bad";
    const strength = (row === column ? 45 : 75) * Math.sqrt(share);
    made.style.background = `color-mix(in srgb, var(--${hue}) ${strength}%, var(--page))`;
    made.style.fontSize = `${size <= 3 ? 1.4 : size <= 7 ? 1 : 0.72}rem`;
    return made;
  };
  const [across, down] = [text("axis", "Predicted class"), text("axis true", "True class")];
  across.style.gridArea = `1 / 3 / 2 / -1`;
  down.style.gridArea = `3 / 1 / span ${size - (noRow >= 0)} / 2`;
  const headings = names.map((name, place) => {
    const made = text("column", name);
    made.style.gridArea = `2 / ${place + 3}`;
    return made;
  });
  const trueRows = [...names.keys()].filter((row) => row !== noRow);
  const body = trueRows.flatMap((row, line) => {
    const made = [text("row", names[row]), ...names.map((_, column) => cell(row, column))];
    made.forEach((each, place) => (each.style.gridArea = `${line + 3} / ${place + 2}`));
    return made;
  });
  const isTurned = size * Math.max(...names.map((name) => name.length)) > 50 && size > 3;
  const grid = element("div", { className: `heatmap ${isTurned ? "turned" : ""}` }, across, down, headings, body);
  grid.style.gridTemplate = `auto auto repeat(${trueRows.length}, 1fr) / auto auto repeat(${size}, 1fr)`;
  grid.style.fontSize = size > 10 ? "0.82rem" : "1rem";
  return grid;
}

function drawMatrix(shown) {
  const titles = { matrix: "Confusion matrix", pairs: "Most confused" };
  if (!shown.matrix) {
    for (const [id, title] of Object.entries(titles)) {
      const hasAny = data.grids.total.matrices;
      section(id, hasAny ? title : null, shown.about, empty("No labelled events here."));
    }
    return;
  }
  const matrix = unpacked(shown.matrix);
  const excerpt = `${matrix.names.length - 1} of ${amountText(data.labels.length)} classes, by their errors. `;
  const caption = `${matrix.isExcerpt ? excerpt : ""}Shade: share of the true class.`;
  section("matrix", titles.matrix, shown.about, heatmap(matrix), small(caption));

  const rows = matrix.pairs.map(([row, column, amount, total]) => {
    const bar = element("div", { className: "bar" });
    bar.style.width = `${(100 * amount) / matrix.pairs[0][2]}%`;
    const cells = [data.labels[row], data.labels[column], bar, amountText(amount), percent(amount / total)];
    return tableRow("td", cells, 2);
  });
  const table = list(["true", "predicted", "", data.weighted ? "weight" : "errors", "of true"], rows, 2);
  section("pairs", titles.pairs, shown.about, rows.length ? table : empty("No errors."));
}

function drawLabels(shown) {
  if (!Array.isArray(data.grids.total.extras?.[0][0])) return section("labels", null);
  const rows = (shown.extras ?? []).map(([place, ...numbers]) => {
    const cells = numbers.map((number, column) => (column < 3 ? valueText("", number) : amountText(number)));
    return tableRow("td", [data.labels[place], ...cells]);
  });
  const about = [`${rows.length} of ${amountText(data.labels.length)}`, shown.about].filter(Boolean);
  const header = ["label", "precision", "recall", "f1", "found", "wrongly added", "missed"];
  section("labels", "Labels, worst first", about.join(", "), list(header, rows));
}
