// The search box and its matches.

import { byId, complain, element, entityLink, note, text } from "./parts.js";
import { ask } from "./service.js";

const SHOWN = 10;
let latest = 0, searching;

export function closeMatches() {
  latest++;
  byId("matches").hidden = true;
}

function match(entity) {
  const details = [entity.type, entity.shown !== entity.label && entity.label, entity.description?.slice(0, 80)];
  const found = entityLink(entity, false);
  found.append(" ", text(details.filter(Boolean).join(" · "), { class: "note" }));
  return element("li", {}, found);
}

async function search() {
  const typed = byId("text").value.trim(), mine = ++latest;
  searching?.abort(); // Or the service would search for each letter's text in turn.
  if (!typed) return closeMatches();
  const { signal } = searching = new AbortController();
  const found = await ask("search", { text: typed, k: SHOWN + 1 }, signal)
    .catch((error) => { if (!signal.aborted) complain(error); });
  if (!found || mine !== latest) return;
  complain();
  const remark = !found.length ? "No name is like that." : found.length > SHOWN && "There are more. Type more of the name.";
  byId("matches").replaceChildren(...found.slice(0, SHOWN).map(match), ...(remark ? [element("li", {}, note(remark))] : []));
  byId("matches").hidden = false;
}

byId("text").addEventListener("input", search);
byId("search").addEventListener("submit", async (event) => {
  event.preventDefault();
  await search();
  if (!byId("matches").hidden) byId("matches").querySelector("a")?.click();
});
byId("search").addEventListener("keydown", (event) => {
  const stops = [byId("text"), ...(byId("matches").hidden ? [] : byId("matches").querySelectorAll("a"))];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") {
    byId("text").focus();
    closeMatches();
  } else if (step) {
    event.preventDefault();
    stops.at((stops.indexOf(document.activeElement) + step) % stops.length).focus();
  }
});
