// One entity: what is known about it, and what is likely. `side` is the end of a triple that is asked for.

import { action, chain, count, download, element, entityLink, inert, link, note, probability, text } from "./parts.js";
import { ask, described } from "./service.js";

const FACTS_AT_FIRST = 12, FACTS_PER_PAGE = 500, MOST_PATHS = 4;

export async function entityView(graph, asked, go) {
  let failure;
  const about = { entity: asked.entity, k: FACTS_AT_FIRST };
  const [[entity], facts] = await Promise.all([
    ask("entities", { labels: asked.entity }),
    // A time that is refused must leave the form in which to mend it.
    ask("facts", { ...about, at: asked.at }).catch((error) => (failure = error) && ask("facts", about)),
  ]);
  const view = { graph, entity, facts, asked, go }, alert = (error) => element("p", { role: "alert" }, error.message);
  const details = [entity.type, entity.shown !== entity.label && entity.label].filter(Boolean).join(" · ");
  const answers = failure ? alert(failure) : asked.relation && await answerList(view).catch(alert);
  return [
    element("h1", { tabindex: -1 }, text(entity.shown)),
    note(text(details)),
    element("p", { id: "description" }, text(entity.description?.replace(/\s+/g, " ") ?? "")),
    element("div", { class: "columns" },
      element("section", {}, element("h2", {}, "What is likely"), questionForm(view), answers),
      element("section", { id: "known" }, element("h2", {}, asked.at && !failure ? ["What was known before ", text(asked.at)] : "What is known"),
        facts.length ? facts.map((group) => factGroup(view, group)) : note("Nothing."))),
  ];
}

function phrase({ graph, entity }, relation, side) {
  const [name, verb] = [entity.shown, graph.relation(relation).shown].map((part) => `\u2068${inert(part)}\u2069`);
  return side === "head" ? `… ${verb} ${name}` : `${name} ${verb} …`;
}

function factGroup(view, { relation, side, count: total, entities }) {
  const chips = (shown) => shown.map((each) => element("li", {}, entityLink(each)));
  const list = element("ul", { class: "chips" }, chips(entities)), where = { entity: view.entity.label, relation, side, at: view.asked.at };
  const caption = () => `Show ${count(Math.min(FACTS_PER_PAGE, total - list.children.length))} more of ${count(total)}`;
  async function showMore({ target }) {
    const offset = list.children.length, [page] = await ask("facts", { ...where, k: FACTS_PER_PAGE, offset });
    if (offset !== list.children.length) return;
    list.append(...chips(page?.entities ?? []));
    list.children[offset]?.firstChild.focus();
    target.textContent = caption();
    target.hidden = list.children.length >= (page?.count ?? 0);
  }
  return element("div", {},
    element("h3", {}, phrase(view, relation, side), " ", link(where, { class: "note" }, "predict more")),
    list,
    total > entities.length && element("button", { class: "more note", click: action(showMore) }, caption()));
}

// The type that the relation takes, unless the address names another or asks for any.
const typeOf = ({ graph, asked }, relation, side) => (asked.any ? "" : asked.type ?? graph.relation(relation)[`${side}_type`] ?? "");
// A symmetric relation has only the one question.
const sideOf = ({ graph, asked }) => (asked.side === "head" && !graph.relation(asked.relation).is_symmetric ? "head" : "tail");

function questionForm(view) {
  const { graph, entity, facts, asked } = view, used = new Set(facts.map(({ relation, side }) => `${side} ${relation}`));
  const every = graph.relation_details.flatMap(({ label, is_symmetric }) => [`tail ${label}`, ...(is_symmetric ? [] : [`head ${label}`])]);
  const parts = (value) => [value.slice(5), value.slice(0, 4)];
  const option = (value) => element("option", { value, selected: value === `${sideOf(view)} ${asked.relation}` }, phrase(view, ...parts(value)));
  const type = element("select", { id: "type" }, element("option", { value: "" }, "any"),
    graph.types.map((name) => element("option", { value: name }, inert(name))));
  const question = element("select", { id: "relation", change: () => { type.value = typeOf({ graph, asked: {} }, ...parts(question.value)); } },
    element("optgroup", { label: "Relations that it has" }, [...used].map(option)),
    element("optgroup", { label: "Others" }, every.filter((value) => !used.has(value)).map(option)));
  type.value = typeOf(view, ...parts(question.value));
  const size = element("select", { id: "count" }, [...new Set([10, 50, 200, 1000, Number(asked.k) || 10])]
    .map((k) => element("option", { selected: k === Number(asked.k) }, k)));
  const at = element("input", { id: "at", size: 16, value: asked.at ?? "", placeholder: `after ${graph.forecasts_after}` });
  function submit(event) {
    event.preventDefault();
    const [relation, side] = parts(question.value), any = !type.value && graph.types.length > 0;
    view.go({ entity: entity.label, relation, side, type: type.value, any, k: size.value, at: at.value.trim() });
  }
  return element("form", { class: "ask", submit },
    element("label", {}, "Question", question),
    graph.types.length > 0 && element("label", {}, "Type of answer", type),
    graph.forecasts_after && element("label", {}, "As of", at),
    element("label", {}, "Answers", size),
    element("button", {}, "Ask"));
}

async function answerList(view) {
  const { graph, entity, facts, asked } = view, side = sideOf(view), given = side === "head" ? "tail" : "head";
  const rows = await ask("predict", {
    [given]: entity.label, relation: asked.relation, candidate_type: typeOf(view, asked.relation, side), k: asked.k,
    why: graph.has_rules, at: asked.at,
  });
  const entities = await described(rows.map((row) => row[side]));
  const items = await Promise.all(rows.map(async (row) => {
    const isOpen = row[side] === asked.answer, answer = entities.get(row[side]);
    const why = link({ ...asked, answer: isOpen ? "" : row[side] }, { class: "why", "aria-expanded": String(isOpen), "data-place": row[side] },
      isOpen ? "Close" : "Why?");
    return element("li", { class: isOpen && "open" },
      element("div", { class: "answer" }, entityLink(answer, false), probability(row.probability),
        row.known && element("span", { class: "note" }, "has occurred before"), row.reason && why),
      isOpen && answer.description && note(text(answer.description)),
      graph.has_rules && note(row.reason ? text(row.reason) : "It has no reason among the facts, and only resembles known answers."),
      isOpen && graph.has_rules && await drawnPaths(view, row));
  }));
  const what = graph.forecasts_after ? "The likeliest next events, which may repeat past ones." : "The likeliest answers that are not known yet.";
  return [
    element("h2", { id: "question", tabindex: -1 }, phrase(view, asked.relation, side)),
    note(what, graph.has_rules ? " They are guesses, so check their reasons." : " They are guesses. This model has no rules, so it gives no reasons."),
    element("p", { id: "basis", class: "note" }, graph.probability_basis),
    !facts.some((group) => group.relation === graph.relation(asked.relation).label && group.side === side)
      && note(element("strong", {}, "No such fact is known about this entity, so the question may not apply to it.")),
    asked.answer && !entities.has(asked.answer) && note(text(asked.answer), " is not among these answers."),
    rows.length ? element("ol", { id: "answers" }, items) : note("There are no other candidates."),
    rows.length > 0 && element("button", { click: () => download("answers.csv", rows) }, "Download as CSV"),
  ];
}

async function drawnPaths({ graph, asked }, { head, relation, tail }) {
  // A few different rules say more than many paths of one.
  const found = await ask("paths", { head, relation, tail, k: 100, at: asked.at }), seen = new Map();
  const paths = found.filter((path) => seen.set(path.rule, (seen.get(path.rule) ?? 0) + 1).get(path.rule) <= 2).slice(0, MOST_PATHS);
  // A fact may point either way along its path.
  const stopsOf = ({ facts }) => facts.reduce((stops, fact) => [...stops, fact.head === stops.at(-1) ? fact.tail : fact.head], [head]);
  const entities = await described(paths.flatMap(stopsOf));
  return element("div", { class: "paths" }, paths.map((path) => {
    const stops = stopsOf(path), caption = (fact, at) => [graph.relation(fact.relation).shown, path.times?.[at]].filter(Boolean).join(", ");
    const remark = `${path.support_is_estimate ? "About " : ""}${count(path.support)} of ${count(path.pairs)} pairs with such a path have this relation.`;
    return chain(stops.map((label) => entities.get(label)), path.facts.map((fact, at) => [caption(fact, at), fact.head !== stops[at]]), remark);
  }));
}
