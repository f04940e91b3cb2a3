// The review queues: missing facts, and duplicates. A verdict on a fact is stored with the model. Merging needs a new
// run, so verdicts on duplicates wait in this browser for their download.

import { action, chain, count, download, element, inert, note, probability, text } from "./parts.js";
import { ask, described, send } from "./service.js";

const LENGTH = 100;
const QUEUES = {
  facts: {
    title: "Missing facts",
    parts: ["head", "relation", "tail"],
    rows: (asked) => ask("discover", { k: LENGTH, relation: asked.relation }),
    caption: (graph, row) => graph.relation(row.relation).shown,
    store: (triple, correct) => send("facts", { [correct === undefined ? "remove" : correct ? "accept" : "reject"]: [triple] }),
    effect: "Each decision is stored with the model at once.",
  },
  duplicates: {
    title: "Duplicates",
    parts: ["entity", "other"],
    rows: () => ask("duplicates", { k: 500 }),
    caption: () => "is the same as",
    store: async () => {},
    effect: "Decisions stay in this browser. To merge the accepted pairs, download them and give the file to a new run as input.same_as.",
  },
};

export async function reviewView(graph, asked, go) {
  if (!Object.hasOwn(QUEUES, asked.review)) throw new Error("There are queues for facts and for duplicates.");
  const queue = QUEUES[asked.review], place = JSON.stringify([graph.name, graph.example.label, asked.review]);
  const decisions = () => JSON.parse(localStorage.getItem(place)) ?? [];
  const partsOf = (row) => queue.parts.map((part) => row[part]), keyOf = (row) => JSON.stringify(partsOf(row));
  // A forecast is no claim that could be checked today.
  const isForecast = asked.review === "facts" && graph.forecasts_after, canDecide = graph.has_edits && !isForecast;
  const decided = new Set(asked.review === "duplicates" ? decisions().map(keyOf) : []);
  const rows = (await queue.rows(asked)).filter((row) => !decided.has(keyOf(row))).slice(0, LENGTH);
  const endsOf = (row) => [partsOf(row)[0], partsOf(row).at(-1)], entities = await described(rows.flatMap(endsOf));

  const steps = [], tally = element("span", { id: "tally", class: "note", role: "status" });
  let working = Promise.resolve();
  const inTurn = (work) => action(() => (working = working.catch(() => {}).then(work)));
  async function record(item, correct) {
    await queue.store(partsOf(item.row), correct);
    const own = { ...Object.fromEntries(queue.parts.map((part) => [part, item.row[part]])), correct, probability: item.row.probability };
    const others = decisions().filter((each) => keyOf(each) !== keyOf(own));
    localStorage.setItem(place, JSON.stringify(correct === undefined ? others : [...others, own]));
    item.correct = correct;
    item.className = correct === undefined ? "" : correct ? "accepted" : "rejected";
    item.querySelector(".verdict strong").textContent = item.className;
    (correct === undefined ? item : item.nextElementSibling ?? item).focus();
  }
  // A key that is pressed while a verdict is on its way means the item that then has the focus.
  const decide = (itemOf, correct) => inTurn(async () => {
    const item = itemOf(), before = item?.correct;
    if (!item) return;
    await record(item, correct);
    steps.push([item, before]);
    refresh();
  });
  const undo = inTurn(async () => {
    if (!steps.length) return;
    await record(...steps.at(-1));
    steps.pop()[0].focus();
    refresh();
  });
  const undoButton = element("button", { click: undo }, "Undo");
  const downloadButton = element("button", { click: () => download(`${asked.review}-decisions.csv`, decisions()) }, "Download the decisions");
  function refresh() {
    const all = decisions(), accepted = all.filter((each) => each.correct).length;
    tally.textContent = `${count(accepted)} accepted, ${count(all.length - accepted)} rejected`;
    [undoButton.disabled, downloadButton.disabled] = [!steps.length, !all.length];
  }
  refresh();

  const items = rows.map((row) => {
    const ends = endsOf(row).map((label) => entities.get(label));
    const item = element("li", { tabindex: -1 },
      element("div", { class: "answer" }, chain(ends, [[queue.caption(graph, row), false]]), probability(row.probability),
        canDecide && element("span", { class: "verdict" }, element("strong"),
          element("button", { click: decide(() => item, true) }, "Accept"),
          element("button", { click: decide(() => item, false) }, "Reject"))),
      row.reason && note(text(row.reason)),
      ends.filter((end) => end.description).map((end) => note(text(end.shown), ": ", text(end.description.slice(0, 300)))));
    return Object.assign(item, { row });
  });
  function keydown(event) {
    const current = () => document.activeElement.closest("#queue > li");
    const moves = { j: () => current()?.nextElementSibling?.focus(), k: () => current()?.previousElementSibling?.focus() };
    const keys = canDecide ? { ...moves, a: decide(current, true), r: decide(current, false), u: undo } : moves;
    if (!event.ctrlKey && !event.metaKey && !event.altKey && !event.repeat) keys[event.key]?.(event);
  }
  const relation = element("select", { id: "relation", change: () => go({ review: "facts", relation: relation.value }) },
    element("option", { value: "" }, "all"),
    graph.relation_details.map(({ label, shown }) => element("option", { value: label, selected: label === asked.relation }, inert(shown))));
  return [
    element("h1", { tabindex: -1 }, isForecast ? "The likeliest next events" : queue.title),
    asked.review === "facts" && note(graph.probability_basis),
    canDecide && note("Press A to accept, R to reject, U to undo, and J and K to move. ", queue.effect),
    !graph.has_edits && !isForecast && note("To accept and reject these, start the service with --edits."),
    asked.review === "facts" && element("div", { class: "ask" }, element("label", {}, "Relation", relation)),
    element("div", { keydown },
      canDecide && element("div", { class: "tools" }, undoButton, downloadButton, tally),
      items.length ? element("ol", { id: "queue" }, items) : note("There are none."),
      items.length === LENGTH && canDecide && element("button", { click: () => go(asked) }, "Leave out the decided ones, and show more")),
  ];
}
