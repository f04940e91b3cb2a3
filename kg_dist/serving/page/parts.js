// What every view is made of. Labels only ever enter as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat(2).filter((child) => child || child === 0));
  return made;
}

// Control characters, and those that would reorder the text around a label, are spelt out.
export const inert = (text) => text.replace(
  /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
  (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
);
export const text = (label, attributes = {}) => element("bdi", attributes, inert(label));
export const note = (...children) => element("p", { class: "note" }, ...children);
export const count = (number) => number.toLocaleString("en");
export const query = (parts) => new URLSearchParams(
  Object.entries(parts).flatMap(([name, value]) => [value].flat().filter((v) => v || v === 0).map((v) => [name, v])),
);
export const link = (parts, attributes, ...children) => element("a", { href: `?${query(parts)}`, ...attributes }, ...children);

// A link keeps the time that the page is asked at.
export function entityLink(entity, className = "entity") {
  const at = new URLSearchParams(location.search).get("at");
  return link({ entity: entity.label, at }, { class: className, title: inert(entity.label) }, text(entity.shown));
}

// No estimate is sure enough for 0% or 100%.
export function probability(value) {
  if (typeof value !== "number") return null;
  const shown = value < 0.01 ? "<1%" : value > 0.99 ? ">99%" : `${Math.round(100 * value)}%`;
  return element("span", { class: "probability", title: "The estimated probability" }, shown);
}

// steps: each one's caption, and whether its fact points against the chain.
export function chain(entities, steps, remark) {
  const hops = steps.map(([caption, isBackwards], at) => element("span", { class: "hop" },
    text(caption, { class: isBackwards ? "step backwards" : "step" }), entityLink(entities[at + 1])));
  return element("div", { class: "path" }, entityLink(entities[0]), hops, remark && element("span", { class: "remark" }, remark));
}

export function complain(error) {
  byId("message").textContent = error?.message ?? "";
  byId("message").hidden = !error?.message;
}

// For a button: its failure is shown, and its success ends an earlier one's message.
export const action = (work) => (event) => work(event).then(() => complain(), complain);

// A spreadsheet would run a cell that starts like a formula, and needs the byte-order mark to read UTF-8.
export function download(name, rows) {
  const cell = (value) => (typeof value === "string"
    ? `"${/^\s*[=+\-@]/.test(value) ? "'" : ""}${inert(value).replaceAll('"', '""')}"`
    : String(value ?? ""));
  const columns = Object.keys(rows[0]), lines = [columns, ...rows.map((row) => columns.map((name) => cell(row[name])))];
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines.map((line) => `${line.join(",")}\r\n`)], { type: "text/csv" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
