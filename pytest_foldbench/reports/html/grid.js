// A table to sort and filter. Rows are rendered in batches, so any number of rows stays responsive.
// A column has a `name`, and `values` with one item for each row. A number column has `digits`, and may be `signed`.
// A text column has `match`: "substring", or a key of INDEX_KEYS.
const INITIAL_ROW_COUNT = 15;
const ADDITIONAL_ROW_COUNT = 100;
const MAX_TERM_WORD_COUNT = 8;
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const isText = (column) => column.digits === undefined;

// The filter terms that match a cell. A label is matched by each of its levels.
const INDEX_KEYS = {
  exact: (cell) => [cell],
  levels: (cell) => cell.split(".").map((_, index, levels) => levels.slice(0, index + 1).join(".")),
  hit: (cell) => [`hit:${cell}`],
};

// Returns a map from each key to its row indices. A "substring" column is indexed by its whole cells.
function buildIndex({ values, match }) {
  const getKeys = INDEX_KEYS[match] ?? INDEX_KEYS.exact;
  const index = new Map();
  values.forEach((cell, row) => {
    for (const key of cell === null ? [] : getKeys(cell.toLowerCase())) index.get(key)?.push(row) ?? index.set(key, [row]);
  });
  return index;
}

// Returns the terms of a phrase, each with the set of rows that it matches. Adjacent words are one term if they are a
// key, or occur together in a name, as "cytochrome c" does. A term that is a key or a status is not searched in names.
function matchTerms(phrase, columns, statuses) {
  const getIndex = (column) => (column.index ??= buildIndex(column));
  const findByKey = (term) => columns.flatMap((column) => (INDEX_KEYS[column.match] && getIndex(column).get(term)) ?? []);
  const findByName = (isMatch) =>
    columns.filter(({ match }) => match === "substring").flatMap((column) =>
      [...getIndex(column)].flatMap(([name, rows]) => (isMatch(name) ? rows : [])));
  const words = phrase.split(/\s+/);
  const terms = [];
  while (words.length) {
    for (let wordCount = Math.min(words.length, MAX_TERM_WORD_COUNT); ; wordCount--) {
      const text = words.slice(0, wordCount).join(" ");
      let rows = findByKey(text);
      if (!rows.length && !statuses.includes(text)) {
        // Several words must start at a word boundary, or "a beta" would match "alpha beta" instead of class a.
        rows = findByName((name) => (wordCount > 1 ? includesAtWordStart(name, text) : name.includes(text)));
      }
      if (rows.length || wordCount === 1) {
        terms.push({ text, rows: new Set(rows) });
        words.splice(0, wordCount);
        break;
      }
    }
  }
  return terms;
}

const includesAtWordStart = (name, text) => name.split(text).slice(0, -1).some((before) => !/[\p{L}\p{N}]$/u.test(before));

// Returns the matching `rows`, and the `reason` if there are none.
function filterRows(rows, columns, filter, statuses) {
  if (!filter.trim()) return { rows };
  const phrases = filter.trim().toLowerCase().split(/\s+or\s+/).map((phrase) => matchTerms(phrase, columns, statuses));
  const matching = new Set(phrases.flatMap((terms) => [...terms.map(({ rows }) => rows).reduce((a, b) => a.intersection(b))]));
  if (matching.size) return { rows: rows.filter((row) => matching.has(row)) };
  const quoteTerms = (terms) => terms.map(({ text }) => `“${text}”`);
  const unmatched = phrases.flat().filter(({ rows }) => !rows.size);
  const reason = unmatched.length
    ? `No row matches ${quoteTerms(unmatched).join(" or ")}.`
    : `No row matches ${quoteTerms(phrases[0]).join(" and ")} together.`;
  return { rows: [], reason };
}

// Returns row indices. Empty cells are last in both directions.
function sortRows(column, descending) {
  const { values } = column;
  const compare = isText(column) ? compareText : (a, b) => a - b;
  return [...values.keys()].sort((a, b) =>
    values[a] === null || values[b] === null
      ? (values[a] === null) - (values[b] === null)
      : compare(values[a], values[b]) * (descending ? -1 : 1));
}

function formatCell(column, value) {
  if (isText(column) || value === null) return value ?? "";
  return (column.signed && value > 0 ? "+" : "") + value.toFixed(column.digits);
}

function formatCsv(rows) {
  const formatField = (value) => {
    if (typeof value !== "string") return value ?? "";
    // A spreadsheet would evaluate text that starts like a formula.
    return `"${/^\s*[=+\-@]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
  };
  return rows.map((row) => `${row.map(formatField).join(",")}\n`).join("");
}

function renderGrid(container, allColumns, statuses, fileName) {
  const state = selection[container.dataset.grid];
  const columns = allColumns.filter((column) => column.values.some((value) => value !== null));
  const findColumn = (name) => columns.find((column) => column.name === name);
  const getAlignment = (column) => (isText(column) ? "left" : "right");
  const [input, body, moreButton] = ["input", "tbody", "[data-more]"].map((selector) => container.querySelector(selector));
  let sortedRows, matchingRows;

  function applySort() {
    const defaultColumn = findColumn("change")?.values.some(Boolean) ? findColumn("change") : findColumn("adj. rank");
    const sortColumn = findColumn(state.sort) ?? defaultColumn;
    const descending = findColumn(state.sort) ? state.descending : true;
    sortedRows = sortRows(sortColumn, descending);
    columns.forEach((column, index) => {
      headers[index].ariaSort = column !== sortColumn ? null : descending ? "descending" : "ascending";
    });
    applyFilter();
  }

  function applyFilter() {
    const { rows, reason } = filterRows(sortedRows, columns, input.value, statuses);
    matchingRows = rows;
    container.querySelector("[data-reason]").textContent = reason ?? "";
    body.replaceChildren();
    appendRows(INITIAL_ROW_COUNT);
  }

  function appendRows(count) {
    for (const row of matchingRows.slice(body.rows.length, body.rows.length + count)) {
      const cells = columns.map((column) => createElement("td", { className: getAlignment(column) }, formatCell(column, column.values[row])));
      body.append(createElement("tr", {}, ...cells));
    }
    container.querySelector("[role=status]").textContent = `${body.rows.length} of ${matchingRows.length} shown`;
    moreButton.hidden = matchingRows.length === body.rows.length;
  }

  const headers = columns.map((column, index) => {
    const onclick = () => {
      state.sort = column.name;
      state.descending = headers[index].ariaSort ? headers[index].ariaSort === "ascending" : !isText(column);
      storeSelection();
      applySort();
    };
    return createElement("th", { scope: "col", className: getAlignment(column), onclick }, createElement("button", {}, column.name));
  });
  container.querySelector("thead").replaceChildren(createElement("tr", {}, ...headers));
  input.value = state.filter ?? "";
  input.oninput = () => {
    // If the page became shorter than the viewport's bottom edge, the browser would scroll and move the input.
    document.body.style.minHeight = `${scrollY + innerHeight}px`;
    state.filter = input.value;
    storeSelection();
    applyFilter();
  };
  moreButton.onclick = () => appendRows(ADDITIONAL_ROW_COUNT);
  container.querySelector("[data-rows]").onclick = () => {
    const rows = matchingRows.map((row) => columns.map(({ values }) => values[row]));
    downloadFile(formatCsv([columns.map(({ name }) => name), ...rows]), fileName, "csv");
  };
  applySort();
}
