// The address holds the question, and the page is drawn from it alone.

import { entityView } from "./entity.js";
import { byId, complain, count, element, entityLink, query, text } from "./parts.js";
import { reviewView } from "./review.js";
import { closeMatches } from "./search.js";
import { ask, keepToken } from "./service.js";

let latestView = 0;
history.scrollRestoration = "manual"; // The browser would scroll before the page is drawn.

// Where the reader is, for coming back. A link that opens and closes something keeps its `data-place`.
function currentPlace(focused = document.activeElement) {
  return { top: scrollY, place: focused?.dataset.place, href: focused?.closest("main a")?.getAttribute("href") };
}

function go(parts, from = document.activeElement) {
  const here = currentPlace(from);
  history.replaceState(here, "");
  history.pushState(null, "", `?${query(parts)}`);
  return show(here.place ? here : null);
}

async function loadGraph() {
  const graph = await ask("graph"), known = new Map(graph.relation_details.map((each) => [each.label, each]));
  const named = (label) => graph.relation_details.find((each) => each.shown === label);
  return { ...graph, relation: (label) => known.get(label) ?? named(label) ?? { label, shown: label } };
}

async function show(place) {
  const asked = Object.fromEntries(new URLSearchParams(location.search)), mine = ++latestView, view = byId("view");
  closeMatches();
  view.setAttribute("aria-busy", "true");
  let content = [], failure;
  try {
    const graph = await loadGraph(); // Each time, since the model may have been replaced.
    byId("home").replaceChildren(text(graph.name));
    content = await (asked.review ? reviewView : asked.entity ? entityView : welcome)(graph, asked, go);
  } catch (error) {
    failure = error;
  }
  if (mine !== latestView) return;
  complain(failure);
  view.replaceChildren(...content.filter(Boolean));
  document.title = `${view.querySelector("h1")?.textContent ?? ""} · kg-dist`;
  if (!failure) takeUp(place, asked);
  view.setAttribute("aria-busy", "false");
}

function takeUp(place, asked) {
  const view = byId("view"), links = [...view.querySelectorAll("a")];
  const before = place && links.find((each) => (place.place ? each.dataset.place === place.place : each.getAttribute("href") === place.href));
  const first = [".open .why", "#queue > li", "#question", "h1"].map((selector) => view.querySelector(selector)).find(Boolean);
  const focused = before || (asked.entity || asked.review ? first : byId("text"));
  scrollTo(0, place?.top ?? 0);
  focused?.focus({ preventScroll: Boolean(place) });
}

function welcome(graph) {
  const size = `${count(graph.entities)} entities and ${count(graph.triples)} facts`;
  return [
    element("h1", {}, text(graph.name)),
    element("p", {}, `This graph has ${size}. Find an entity above to see what is known about it, and what is likely.`),
    element("p", {}, "For example: ", entityLink(graph.example)),
  ];
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  byId("token").value = "";
  show();
});
document.addEventListener("click", (event) => {
  const clicked = event.target.closest("a"), href = clicked?.getAttribute("href");
  if (!event.target.closest("#search")) closeMatches();
  if (!href?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(Object.fromEntries(new URLSearchParams(href)), clicked);
});
addEventListener("popstate", ({ state }) => show(state));
show();
