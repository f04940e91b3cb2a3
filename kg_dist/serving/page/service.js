// Asks the service. The token lasts as long as its tab, and a new tab gets it from an open one.

import { byId, query } from "./parts.js";

const WAIT_FOR_TABS_MS = 400, tabs = new BroadcastChannel("kg-dist token");
const token = () => sessionStorage.getItem("token");
export const keepToken = (typed) => sessionStorage.setItem("token", typed.replace(/[^ -~]/g, "").trim());

let onToken = () => {};
tabs.addEventListener("message", ({ data }) => {
  if (data.token && !token()) keepToken(data.token);
  if (data.token) onToken();
  else if (token()) tabs.postMessage({ token: token() });
});

function tokenFromAnotherTab() {
  tabs.postMessage({});
  return new Promise((resolve) => setTimeout(onToken = resolve, WAIT_FOR_TABS_MS));
}

async function request(address, options) {
  const sent = token(), headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
  const response = await fetch(address, { ...options, headers })
    .catch(() => { throw new Error("The service does not answer. It may have been stopped."); });
  if (response.status === 401 && !sent) {
    await tokenFromAnotherTab();
    if (token()) return request(address, options);
  }
  byId("login").hidden = response.status !== 401;
  if (response.status === 401) {
    sessionStorage.removeItem("token");
    byId("token").focus();
    throw new Error(sent ? "That is not the token." : "");
  }
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response.json();
}

export const ask = (route, parts = {}, signal = null) => request(`${route}?${query(parts)}`, { signal });
export const send = (route, body) => request(route, { method: "POST", body: JSON.stringify(body) });

// By label. They are asked for together, so that those with one name are told apart.
export async function described(labels) {
  const distinct = [...new Set(labels)];
  const found = distinct.length ? await send("entities", { labels: distinct }) : [];
  return new Map(distinct.map((label, at) => [label, found[at]]));
}
