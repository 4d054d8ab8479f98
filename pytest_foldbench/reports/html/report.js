// Renders the selection: a section, the methods in its charts, and one method in detail.
const sections = queryAll("section");
let renderCount = 0;

// Returns the selected element, or else the first that failed, or else the first.
const findSelected = (elements, isSelected) =>
  elements.find(isSelected) ?? elements.find((element) => "failed" in element.dataset) ?? elements[0];
const getOpenSection = () => findSelected(sections, (section) => section.dataset.name === selection.section);

// Returns a grid's columns: the row's name, the method's columns, and the remaining shared columns.
function getColumns(section, methodElement, grid) {
  const common = getData(section, "common");
  const [first, ...rest] = common[grid];
  const columns = [first, ...getData(methodElement, "method")[grid], ...rest];
  for (const column of columns) column.values ??= column.stringIndices.map((index) => common.strings[index]);
  return columns;
}

function getChangedQueries(section, methodElement) {
  const columns = getColumns(section, methodElement, "queries");
  const { directions } = getData(methodElement, "method");
  const names = ["query", "label", "adj. rank", "baseline", "change"];
  const [ids, labels, current, baseline, change] = names.map((name) => columns.find((column) => column.name === name).values);
  return [...ids.keys()].filter((row) => change[row] || directions[row]).map((row) => ({
    id: ids[row], current: current[row], baseline: baseline[row], category: directions[row],
    text: `${ids[row]} (${labels[row]}): ${baseline[row]} → ${current[row]}`,
  }));
}

function selectQueries(ids) {
  navigate({ queries: { ...selection.queries, filter: ids.join(" or ") } });
  const grid = getOpenSection().querySelector("[data-grid=queries]");
  grid.scrollIntoView({ block: "center" });
  grid.querySelector(".scroll").focus({ preventScroll: true });
}

// Yields to the event loop before each chart, so that the page stays responsive. A later call cancels this one.
async function renderCharts() {
  const [section, renderNumber] = [getOpenSection(), ++renderCount];
  document.body.ariaBusy = true;
  for (const figure of queryAll("figure", section).filter((figure) => figure.querySelector(".chart")?.offsetParent)) {
    await new Promise((resolve) => setTimeout(resolve));
    if (renderNumber !== renderCount) return;
    figure.method = section.querySelector("select").value;
    if (figure.dataset.chart === "change") figure.points ??= getChangedQueries(section, figure.closest("[data-method]"));
    await renderChart(figure, selectQueries);
  }
  if (renderNumber === renderCount) document.body.ariaBusy = false;
}

function renderPage() {
  const section = getOpenSection();
  document.body.style.minHeight = "";
  for (const other of sections) other.hidden = other !== section;
  for (const tab of queryAll("[data-open]")) tab.ariaCurrent = sections[tab.dataset.open] === section;
  for (const checkbox of queryAll("fieldset input")) checkbox.checked = !selection.hidden.includes(checkbox.value);
  const select = section.querySelector("select");
  if (select) {
    findSelected([...select.options], (option) => option.value === selection.method).selected = true;
    const methodElements = queryAll("[data-method]", section);
    methodElements.forEach((element, index) => (element.hidden = index !== select.selectedIndex));
    for (const container of queryAll("[data-grid]", section)) {
      const { grid } = container.dataset;
      const columns = getColumns(section, methodElements[select.selectedIndex], grid);
      renderGrid(container, columns, getData(section, "common").statuses, `${section.dataset.name} ${select.value} ${grid}`);
    }
  }
  renderCharts();
}

function navigate(changes) {
  Object.assign(selection, changes);
  storeSelection({ addHistoryEntry: true });
  renderPage();
}

function restorePage() {
  loadSelection();
  renderPage();
}

function addHandler(event, selector, handler) {
  for (const element of queryAll(selector)) element.addEventListener(event, () => handler(element));
}

addHandler("click", "[data-open]", (tab) => navigate({ section: sections[tab.dataset.open].dataset.name }));
addHandler("change", "select", (select) => navigate({ method: select.value }));
addHandler("change", "fieldset input", ({ value, checked }) => {
  selection.hidden = checked ? selection.hidden.filter((name) => name !== value) : [...selection.hidden, value];
  storeSelection();
  renderCharts();
});
addHandler("click", "figure [data-save]", (button) => downloadChart(button.closest("figure"), button.dataset.save));
addHandler("click", "[data-save=table]", (button) => {
  const table = button.closest(".table");
  downloadFile(getData(table, "csv"), `${getOpenSection().dataset.name} ${table.dataset.name}`, "csv");
});
// Unlike the Clipboard API, `execCommand` also works on a page that is served without HTTPS.
addHandler("click", "[data-copy]", (button) => {
  getSelection().selectAllChildren(button.previousElementSibling);
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

if (sections.length) {
  addEventListener("hashchange", restorePage);
  // Only the charts whose width or colors have changed are rendered again.
  addEventListener("resize", renderCharts);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", renderCharts);
  restorePage();
}
