// The address holds the question, and the page is drawn from it alone. Labels only ever enter as text nodes.

const FACTS_SHOWN = 12, MOST_FACTS = 1000, MOST_PATHS = 4;
const byId = (id) => document.getElementById(id);
let graph, latestView = 0, latestSearch = 0, searching;

function element(tag, attributes = {}, ...children) {
  const made = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

// Control characters, and those that would reorder the text around a label, are spelt out.
const inert = (text) => text.replace(
  /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
  (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
);
const text = (label) => element("bdi", {}, inert(label));
const nameOf = (entity) => entity.name ?? entity.label;
const note = (...children) => element("p", { class: "note" }, ...children);
const query = (parts) => new URLSearchParams(
  Object.entries(parts).flatMap(([name, value]) => [value].flat().filter((v) => v || v === 0).map((v) => [name, v])),
);
const link = (parts, ...children) => element("a", { href: `?${query(parts)}` }, ...children);
const isSame = (first, second) => JSON.stringify(first) === JSON.stringify(second);
// No estimate is sure enough for 0% or 100%.
const percentage = (probability) => (probability < 0.01 ? "<1%" : probability > 0.99 ? ">99%" : `${Math.round(100 * probability)}%`);
const entityLink = (entity) => link({ entity: entity.label }, text(nameOf(entity)));

async function request(route, parts = {}, signal = null) {
  const token = sessionStorage.getItem("token"), headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${route}?${query(parts)}`, { headers, signal })
    .catch(() => { throw new Error("The service does not answer. It may have been stopped."); });
  byId("login").hidden = response.status !== 401;
  if (response.status === 401) {
    byId("token").focus();
    throw new Error(token ? "That is not the token." : "");
  }
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response;
}
const ask = async (route, parts, signal) => (await request(route, parts, signal)).json();

function complain(error) {
  byId("message").textContent = error?.message ?? "";
  byId("message").hidden = !error?.message;
}

function go(parts) {
  history.pushState(null, "", `?${query(parts)}`);
  return show(true);
}

async function show(movesFocus) {
  const asked = Object.fromEntries(new URLSearchParams(location.search)), mine = ++latestView, view = byId("view");
  const wasOpen = document.activeElement?.closest("#answers > .open")?.triple;
  closeMatches();
  view.setAttribute("aria-busy", "true");
  let content = [], failure;
  try {
    graph = await ask("graph"); // Each time, since the model may have been replaced.
    byId("home").replaceChildren(text(graph.name));
    content = asked.entity ? await entityView(asked) : welcome();
  } catch (error) {
    failure = error;
  }
  if (mine !== latestView) return;
  complain(failure);
  view.replaceChildren(...content);
  document.title = `${view.querySelector("h1")?.textContent ?? ""} · kg-dist`;
  const opened = view.querySelector(".open");
  if (opened) await drawPaths(opened).catch(complain);
  view.setAttribute("aria-busy", "false");
  if (!asked.entity && !failure) byId("text").focus();
  const closed = [...view.querySelectorAll("#answers > li")].find((item) => isSame(item.triple, wasOpen));
  if (asked.entity && (movesFocus || opened)) ((opened ?? closed)?.querySelector(".why") ?? byId("question") ?? view.querySelector("h1"))?.focus();
  opened?.scrollIntoView({ block: "nearest" });
}

function welcome() {
  const size = `${graph.entities.toLocaleString("en")} entities and ${graph.triples.toLocaleString("en")} facts`;
  return [
    element("h1", {}, text(graph.name)),
    element("p", {}, `This graph has ${size}. Find an entity above to see what is known about it, and what is likely.`),
    element("p", {}, "For example: ", entityLink(graph.example)),
  ];
}

async function entityView(asked) {
  const [[entity], facts] = await Promise.all([
    ask("entities", { labels: asked.entity }),
    ask("facts", { entity: asked.entity, k: FACTS_SHOWN }),
  ]);
  const details = [entity.type, entity.name && entity.label].filter(Boolean).flatMap((part) => [" · ", text(part)]);
  const answers = asked.relation ? await answerList(entity, facts, asked).catch((error) => element("p", { role: "alert" }, error.message)) : [];
  return [
    element("h1", { tabindex: -1 }, text(nameOf(entity))),
    note(details.slice(1)),
    element("div", { class: "columns" },
      element("section", {}, element("h2", {}, "What is likely"), questionForm(entity, facts, asked), answers),
      element("section", { id: "known" }, element("h2", {}, "What is known"),
        facts.length ? facts.flatMap((group) => factGroup(entity, group)) : note("Nothing."))),
  ];
}

// `side` is the end of the triple that is asked for.
function phrase(entity, relation, side) {
  const [name, verb] = [nameOf(entity), relation].map((part) => `\u2068${inert(part)}\u2069`);
  return side === "head" ? `… ${verb} ${name}` : `${name} ${verb} …`;
}

function factGroup(entity, { relation, side, count, entities }) {
  const chips = (shown) => shown.map((each) => element("li", {}, entityLink(each)));
  const list = element("ul", { class: "chips" }, chips(entities));
  async function showAll({ target }) {
    const groups = await ask("facts", { entity: entity.label, k: MOST_FACTS }).catch(complain);
    const all = groups?.find((group) => group.relation === relation && group.side === side)?.entities;
    if (!all) return;
    list.replaceChildren(...chips(all));
    list.children[entities.length]?.firstChild.focus();
    target.remove();
  }
  const more = count > MOST_FACTS ? `Show ${MOST_FACTS} of ${count}` : `Show all ${count}`;
  return [
    element("h3", {}, phrase(entity, relation, side), " ",
      element("span", { class: "note" }, link({ entity: entity.label, relation, side }, "predict more"))),
    list,
    ...(count > entities.length ? [note(element("button", { click: showAll }, more))] : []),
  ];
}

function questionForm(entity, facts, asked) {
  const used = new Set(facts.map(({ relation, side }) => `${side} ${relation}`));
  const every = graph.relations.flatMap((relation) => [`tail ${relation}`, `head ${relation}`]);
  const parts = (value) => ({ relation: value.slice(5), side: value.slice(0, 4) });
  const option = (value) => element("option", { value, selected: value === `${asked.side ?? "tail"} ${asked.relation}` },
    phrase(entity, parts(value).relation, parts(value).side));
  const question = element("select", { id: "relation" },
    element("optgroup", { label: "Relations that it has" }, [...used].map(option)),
    element("optgroup", { label: "Others" }, every.filter((value) => !used.has(value)).map(option)));
  const type = element("select", { id: "type" }, element("option", { value: "" }, "any"),
    graph.types.map((name) => element("option", { value: name, selected: name === asked.type }, inert(name))));
  const count = element("select", { id: "count" }, [...new Set([10, 50, 200, 1000, Number(asked.k) || 10])]
    .map((k) => element("option", { selected: k === Number(asked.k) }, k)));
  function submit(event) {
    event.preventDefault();
    go({ entity: entity.label, ...parts(question.value), type: type.value, k: count.value });
  }
  return element("form", { class: "ask", submit },
    element("label", {}, "Question", question),
    graph.types.length > 0 && element("label", {}, "Type of answer", type),
    element("label", {}, "Answers", count),
    element("button", {}, "Ask"));
}

async function answerList(entity, facts, asked) {
  const side = asked.side === "head" ? "head" : "tail", given = side === "head" ? "tail" : "head";
  const parts = {
    [given]: entity.label, relation: asked.relation, candidate_type: asked.type, k: asked.k, why: graph.has_rules,
  };
  async function download() {
    const file = await request("predict", { ...parts, format: "csv" }).then((sent) => sent.blob()).catch(complain);
    if (!file) return;
    const href = URL.createObjectURL(file);
    element("a", { href, download: "answers.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  const rows = (await ask("predict", parts)).map((row) => {
    const isOpen = row[side] === asked.answer;
    const why = link({ ...asked, answer: isOpen ? "" : row[side] }, isOpen ? "Close" : "Why?");
    why.className = "why";
    why.setAttribute("aria-expanded", isOpen);
    const probability = typeof row.probability === "number"
      && element("span", { class: "probability", title: "The estimated probability that this is true" }, percentage(row.probability));
    const item = element("li", { class: isOpen && "open" },
      element("div", { class: "answer" }, entityLink({ label: row[side], name: row[`${side}_name`] }), probability, row.reason && why),
      !isOpen && graph.has_rules && note(row.reason ? text(row.reason) : "No path supports it; it only resembles known answers."));
    return Object.assign(item, { triple: { head: row.head, relation: row.relation, tail: row.tail } });
  });
  return [
    element("h2", { id: "question", tabindex: -1 }, phrase(entity, asked.relation, side)),
    note("The likeliest answers that are not known yet. They are guesses, so check their reasons."),
    element("p", { id: "basis", class: "note" }, graph.probability_basis),
    !facts.some((group) => group.relation === asked.relation && group.side === side)
      && note(element("strong", {}, "No such fact is known about this entity, so the question may not apply to it.")),
    asked.answer && !rows.some((item) => item.triple[side] === asked.answer)
      && note(text(asked.answer), " is not among these answers."),
    rows.length ? element("ol", { id: "answers" }, rows) : note("There are no other candidates."),
    rows.length > 0 && element("button", { click: download }, "Download as CSV"),
  ];
}

async function drawPaths(item) {
  const { head, tail } = item.triple;
  // A few different rules say more than many paths of one.
  const found = await ask("paths", { ...item.triple, k: 100 }), seen = new Map();
  const turns = found.map((path) => seen.set(path.rule, (seen.get(path.rule) ?? 0) + 1).get(path.rule));
  const width = item.clientWidth - 16, most = Math.max(2, Math.min(MOST_PATHS, Math.floor(width / 140)));
  const paths = found.filter((_, at) => turns[at] <= 2).slice(0, most).map((path) => ({ ...path, stops: stopsOf(head, path.facts) }));
  if (!paths.length) return item.append(note("No path supports it."));
  const labels = [...new Set(paths.flatMap((path) => path.stops))];
  const entities = new Map((await ask("entities", { labels })).map((entity) => [entity.label, entity]));
  const inWords = ({ facts, stops, confidence, support, support_is_estimate }) => element("li", {},
    entityLink(entities.get(head)),
    facts.flatMap((fact, at) => [
      ...(fact.head === stops[at] ? [" –", text(fact.relation), "→ "] : [" ←", text(fact.relation), "– "]),
      entityLink(entities.get(stops[at + 1])),
    ]),
    note(`Such a path led to a known answer in ${Math.round(100 * confidence)}% of cases (${support_is_estimate ? "about " : ""}${support.toLocaleString("en")} times).`));
  item.append(picture(paths, entities, head, tail, width), element("ul", { class: "paths" }, paths.map(inWords)));
}

// The entities along a path, from the head. A fact may point either way.
function stopsOf(head, facts) {
  return facts.reduce((stops, fact) => [...stops, fact.head === stops.at(-1) ? fact.tail : fact.head], [head]);
}

// The head is at the top and the tail at the bottom. Each path has a lane, and shares the entities that others drew.
function picture(paths, entities, head, tail, width) {
  const steps = Math.max(2, ...paths.map((path) => path.facts.length)), height = 36 + 92 * steps, lane = width / paths.length;
  const places = new Map([[head, [width / 2, 18]], [tail, [width / 2, height - 18]]]), edges = new Map();
  paths.forEach(({ stops, facts }, at) => {
    const x = lane * (at + 0.5);
    stops.forEach((stop, step) => places.has(stop) || places.set(stop, [x, 18 + (height - 36) * step / facts.length]));
    for (const fact of facts) {
      const key = JSON.stringify([fact.head, fact.tail].sort());
      if (!edges.has(key)) edges.set(key, { facts: new Map(), lane: x });
      edges.get(key).facts.set(JSON.stringify(fact), fact);
    }
  });
  const shortened = (label, room) => {
    const letters = [...inert(label)], most = Math.max(4, Math.floor(room / 6.6));
    return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : letters.join("");
  };
  const lines = [], captions = [], isEnd = (label) => label === head || label === tail;
  for (const edge of edges.values()) {
    [...edge.facts.values()].forEach((fact, at) => {
      const [[x1, y1], [x2, y2]] = [places.get(fact.head), places.get(fact.tail)], down = y2 >= y1 ? 14 : -14;
      // An edge keeps to its lane, where its caption has room. Facts between the same two entities bend apart.
      const shift = at - (edge.facts.size - 1) / 2, [fromEnd, toEnd] = [fact.head, fact.tail].map(isEnd);
      const x = (fromEnd && toEnd ? edge.lane : fromEnd ? x2 : toEnd ? x1 : (x1 + x2) / 2) + 22 * shift;
      const y = (y1 + y2) / 2, [from, to] = [x1 + (x - x1) / 8, x2 + (x - x2) / 8];
      const d = `M${from} ${y1 + down}C${x} ${y1 + 2 * down} ${x} ${y2 - 2 * down} ${to} ${y2 - down}`;
      lines.push(element("svg:path", { class: "edge", d, "marker-end": "url(#arrow)" }));
      captions.push(element("svg:text", { class: "relation", x: (6 * x + from + to) / 8, y: y + 15 * shift },
        shortened(fact.relation, lane * 0.8), element("svg:title", {}, inert(fact.relation))));
    });
  }
  const nodes = [...places].map(([label, [x, y]]) => {
    const name = nameOf(entities.get(label));
    const shown = shortened(name, (isEnd(label) ? width : lane) - 28), size = 6.6 * [...shown].length + 22;
    return element("svg:a", { href: `?${query({ entity: label })}`, class: isEnd(label) ? "end" : "stop" },
      element("svg:title", {}, inert(name)),
      element("svg:rect", { x: x - size / 2, y: y - 13, width: size, height: 26, rx: 13 }),
      element("svg:text", { x, y }, shown));
  });
  const arrow = element("svg:marker",
    { id: "arrow", viewBox: "0 0 10 10", refX: 9, refY: 5, markerWidth: 7, markerHeight: 7, orient: "auto" },
    element("svg:path", { d: "M0 0L10 5L0 10z" }));
  return element("svg:svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The paths, drawn" },
    arrow, lines, captions, nodes);
}

function closeMatches() {
  latestSearch++;
  byId("matches").hidden = true;
}

async function search() {
  const typed = byId("text").value.trim(), mine = ++latestSearch;
  searching?.abort(); // Or the service would search for each letter's text in turn.
  if (!typed) return closeMatches();
  const { signal } = searching = new AbortController();
  const found = await ask("search", { text: typed }, signal).catch((error) => { if (!signal.aborted) complain(error); });
  if (!found || mine !== latestSearch) return found;
  const detail = (entity) => [entity.type, entity.name && entity.label].filter(Boolean).join(" · ");
  byId("matches").replaceChildren(...(found.length
    ? found.map((entity) => element("li", {}, link({ entity: entity.label },
      text(nameOf(entity)), " ", element("span", { class: "note" }, text(detail(entity))))))
    : [element("li", {}, note("No name holds that."))]));
  byId("matches").hidden = false;
  return found;
}

byId("text").addEventListener("input", search);
byId("search").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [first] = (await search()) ?? [];
  if (first) go({ entity: first.label });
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
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.replace(/[^ -~]/g, "").trim());
  show(true);
});
document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!event.target.closest("#search")) closeMatches();
  if (!href?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(Object.fromEntries(new URLSearchParams(href)));
});
addEventListener("popstate", () => show(true));
show(false);
