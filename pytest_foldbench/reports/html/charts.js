// Renders and downloads the charts, which are embedded as Vega-Lite specifications.
const DOWNLOAD_WIDTH = 560;
// A chart with more points is rendered on a canvas, and only when it scrolls into view.
const MAX_SVG_POINTS = 3000;

// Returns the indices of the selected lines. A baseline is shown only for the method in detail.
function getVisibleLines(figure) {
  const { params, usermeta } = getData(figure, "spec");
  return params.find(({ name }) => name === "shown")?.value.filter((line) => {
    const owner = usermeta.owners[line];
    return !owner || (!selection.hidden.includes(owner.method) && (!owner.isBaseline || owner.method === figure.method));
  });
}

async function createView(figure, container, { renderer, config, ...overrides }) {
  const spec = structuredClone(getData(figure, "spec"));
  const values = { shown: getVisibleLines(figure), room: overrides.width };
  for (const param of spec.params) param.value = values[param.name] ?? param.value;
  for (const [key, properties] of Object.entries(config ?? {})) Object.assign(spec.config[key], properties);
  if (figure.points) spec.datasets = { changed: figure.points };
  // With `ast`, Vega interprets its expressions, so the Content-Security-Policy needs no `unsafe-eval`.
  const options = { renderer, actions: false, defaultStyle: false, ast: true, tooltip: showTooltip };
  return (await vegaEmbed(container, { ...spec, ...overrides }, options)).view;
}

// Returns the page's colors as a Vega-Lite config. CSS alone would not reach a canvas.
function getThemeConfig() {
  const style = getComputedStyle(document.documentElement);
  const text = { labelColor: style.getPropertyValue("--text"), titleColor: style.getPropertyValue("--text") };
  return { axis: { ...text, gridColor: style.getPropertyValue("--line") }, legend: text };
}

async function renderChart(figure, onSelectQueries, isInView = false) {
  const container = figure.querySelector(".chart");
  const isLarge = figure.points?.length > MAX_SVG_POINTS;
  const options = { renderer: isLarge ? "canvas" : "svg", config: getThemeConfig(), width: container.clientWidth };
  const renderKey = JSON.stringify([options, getVisibleLines(figure)]);
  if (figure.renderKey === renderKey) return;
  if (isLarge && !isInView) return callWhenInView(container, () => renderChart(figure, onSelectQueries, true));
  figure.renderKey = renderKey;
  figure.view?.finalize();
  const isEmpty = getVisibleLines(figure)?.length === 0;
  for (const button of queryAll("button", figure)) button.disabled = isEmpty;
  if (isEmpty) return container.replaceChildren("No method with such a curve is selected.");
  figure.view = await createView(figure, container, { ...options, background: "transparent" });
  figure.view.addEventListener("click", (_, item) => {
    // Queries with the same two ranks share a point.
    const isClicked = ({ baseline, current }) => baseline === item.datum.baseline && current === item.datum.current;
    if (item?.datum?.id !== undefined) onSelectQueries(figure.points.filter(isClicked).map(({ id }) => id));
  });
}

function callWhenInView(element, callback) {
  element.observer?.disconnect();
  element.observer = new IntersectionObserver((entries, observer) => {
    if (!entries.at(-1).isIntersecting) return;
    observer.disconnect();
    callback();
  });
  element.observer.observe(element);
}

function showTooltip(_, event, __, text) {
  const tooltip = Object.assign(document.getElementById("tooltip"), { hidden: !text, textContent: text ?? "" });
  if (!text) return;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${event.clientY + 14}px`;
}

// The file has a title and a white background, whatever the page's theme is.
async function downloadChart(figure, extension) {
  const method = figure.closest("[data-method]") ? `, ${figure.method}` : "";
  const subtitle = (figure.closest("section").dataset.name + method).replace(/\p{C}/gu, "\ufffd");
  const title = { text: figure.querySelector("h4").textContent, subtitle, limit: DOWNLOAD_WIDTH - 60 };
  const view = await createView(figure, createElement("div"), { renderer: "none", width: DOWNLOAD_WIDTH, title, padding: 10 });
  const renderPng = () => view.toCanvas(3).then((canvas) => new Promise((resolve) => canvas.toBlob(resolve)));
  const content = await (extension === "png" ? renderPng() : view.toSVG());
  view.finalize();
  downloadFile(content, `${subtitle} ${title.text}`, extension);
}
