// What the other scripts share: the selection, and helpers for elements, embedded data and downloads.

// The state of the whole page. It is stored in the URL's fragment, so that a reload or a link restores it.
const selection = {};

function loadSelection() {
  Object.assign(selection, { section: null, method: null, hidden: [], folds: {}, queries: {} });
  try {
    Object.assign(selection, JSON.parse(decodeURIComponent(location.hash.slice(1))));
  } catch {
    // The fragment is empty or is not a selection.
  }
}

// With `addHistoryEntry`, the browser's Back button restores the previous selection.
function storeSelection({ addHistoryEntry = false } = {}) {
  const fragment = `#${encodeURIComponent(JSON.stringify(selection))}`;
  try {
    history[addHistoryEntry && fragment !== location.hash ? "pushState" : "replaceState"](null, "", fragment);
  } catch {
    // A sandboxed iframe may forbid changes to the history.
  }
}

const queryAll = (selector, parent = document) => [...parent.querySelectorAll(selector)];

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Parses embedded JSON on first use, so that a large report opens quickly.
function getData(parent, role) {
  const element = parent.querySelector(`[data-json=${role}]`);
  return (element.parsed ??= JSON.parse(element.textContent));
}

function downloadFile(content, name, extension) {
  const href = URL.createObjectURL(new Blob([content]));
  createElement("a", { href, download: `${name.replace(/[^\p{L}\p{N}_]+/gu, "-")}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
