// Polls the current page and patches only the DOM nodes that differ, which preserves the scroll position, the focus
// and typed input. This script is a progressive enhancement: every page works without it.

const REFRESH_INTERVAL_MS = 3000;
const FETCH_TIMEOUT_MS = 10000;
const STATUS_LABELS = { live: "Live", paused: "Paused", held: "Held", offline: "Offline" };

const mainElement = document.querySelector("main");
const liveToggle = document.querySelector("#live");

// Updates `currentNode` in place to match `newNode`.
function patchNode(currentNode, newNode) {
  if (currentNode.nodeType !== Node.ELEMENT_NODE) {
    if (currentNode.nodeValue !== newNode.nodeValue) currentNode.nodeValue = newNode.nodeValue;
    return;
  }
  // Patching a <select> could reset the user's choice.
  if (currentNode.isEqualNode(newNode) || currentNode.matches("select")) return;
  patchAttributes(currentNode, newNode);
  patchChildren(currentNode, newNode);
}

function patchAttributes(currentElement, newElement) {
  const attributeNames = new Set([...currentElement.getAttributeNames(), ...newElement.getAttributeNames()]);
  for (const name of attributeNames) {
    // The user controls `open`, by expanding or collapsing a <details> element.
    if (name === "open" || currentElement.getAttribute(name) === newElement.getAttribute(name)) continue;
    if (newElement.hasAttribute(name)) currentElement.setAttribute(name, newElement.getAttribute(name));
    else currentElement.removeAttribute(name);
  }
}

// Matches children that have an id by that id, and all other children by position.
function patchChildren(currentElement, newElement) {
  const newIds = new Set([...newElement.children].map((child) => child.id));
  const currentChildrenById = new Map();
  for (const child of [...currentElement.children]) {
    if (!child.id) continue;
    if (newIds.has(child.id)) currentChildrenById.set(child.id, child);
    else child.remove();
  }

  let cursor = currentElement.firstChild;
  for (const newChild of [...newElement.childNodes]) {
    const matchingChild = findMatchingChild(newChild, cursor, currentChildrenById);
    if (!matchingChild) {
      currentElement.insertBefore(newChild, cursor);
      continue;
    }
    // Nodes without an id that precede the match are obsolete. Nodes with an id may have moved, so they are kept.
    while (cursor && cursor !== matchingChild && !cursor.id) cursor = removeAndGetNext(cursor);
    if (cursor === matchingChild) cursor = cursor.nextSibling;
    else currentElement.insertBefore(matchingChild, cursor);
    patchNode(matchingChild, newChild);
  }
  while (cursor) cursor = removeAndGetNext(cursor);
}

// Returns the existing node that can be patched to match `newChild`, or null if there is none.
function findMatchingChild(newChild, cursor, currentChildrenById) {
  let candidate = null;
  if (newChild.id) candidate = currentChildrenById.get(newChild.id);
  else if (!cursor?.id) candidate = cursor;
  return candidate?.nodeName === newChild.nodeName ? candidate : null;
}

function removeAndGetNext(node) {
  const nextSibling = node.nextSibling;
  node.remove();
  return nextSibling;
}

// The layout must not shift while the user selects rows or text, or is about to press a button in a row.
function isUserInteracting() {
  const activeControl = mainElement.querySelector("input:checked, :is(td, li) button:is(:hover, :focus-visible)");
  return activeControl !== null || !getSelection().isCollapsed;
}

function isRefreshEnabled() {
  return liveToggle.ariaPressed === "true";
}

function showStatus(status) {
  liveToggle.dataset.state = status;
  liveToggle.textContent = STATUS_LABELS[status];
}

// Refreshes the page's content if possible, and returns the status to show.
async function refreshPage() {
  if (!isRefreshEnabled()) return "paused";
  if (document.hidden || isUserInteracting()) return "held";
  const response = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  if (!response.ok) return "offline";
  const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  // An interaction may have started during the request.
  if (!isUserInteracting()) patchNode(mainElement, newDocument.querySelector("main"));
  return "live";
}

async function runRefreshLoop() {
  showStatus(await refreshPage().catch(() => "offline"));
  setTimeout(runRefreshLoop, REFRESH_INTERVAL_MS);
}

if (liveToggle) {
  liveToggle.hidden = false;
  liveToggle.addEventListener("click", () => {
    liveToggle.ariaPressed = String(!isRefreshEnabled());
    showStatus(isRefreshEnabled() ? "live" : "paused");
  });
  showStatus("live");
  setTimeout(runRefreshLoop, REFRESH_INTERVAL_MS);
}

document.addEventListener("change", ({ target }) => {
  if (target.id !== "select-all") return;
  for (const checkbox of mainElement.querySelectorAll("td input")) checkbox.checked = target.checked;
});

// Editing a schedule's form makes its preview stale, and the preview's button would save the previous values.
// Remove the preview, and pause refreshing, which would restore it.
document.addEventListener("input", ({ target }) => {
  if (!target.closest("#edit")) return;
  document.querySelector("#preview")?.remove();
  if (isRefreshEnabled()) liveToggle.click();
});
