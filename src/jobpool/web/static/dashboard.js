// Live updates, dialogs and keys. Every page also works without this file.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

async function load(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(15000), ...options });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Changing the page in place. Nodes are kept, so focus and scrolling stay where they are.

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches("select, [data-kept], input:not([type=hidden], [type=checkbox]), :checked")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (isInUse(node)) patchRows(node, fresh);
  else patchChildren(node, fresh);
}

// A row must not move or vanish while it is ticked, focused, or about to be clicked.
const isInUse = (node) =>
  node.matches("tbody") && $(":checked, :focus-visible, :is(a, button, label):hover", node);

function patchRows(body, fresh) {
  const rows = new Map([...fresh.children].map((row) => [row.dataset.key, row]));
  for (const row of body.children) {
    if (rows.has(row.dataset.key)) patch(row, rows.get(row.dataset.key));
  }
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;

function patchChildren(parent, fresh) {
  const isShown = (node) => node.nodeType !== Node.TEXT_NODE || !parent.matches("tbody, main");
  const spare = new Map();
  for (const node of [...parent.childNodes].filter(isShown)) {
    spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  }
  const wanted = [...fresh.childNodes].filter(isShown).map((node) => {
    const kept = spare.get(keyOf(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...parent.childNodes]) if (!wanted.includes(node)) node.remove();
  // Moving a node would cost it its focus, so the others are put around the one that has it.
  const focused = wanted.findIndex((node) => node.contains(document.activeElement));
  wanted.forEach((node, place) => {
    while (place === focused && parent.childNodes[place] !== node) parent.childNodes[place].remove();
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

// Live updates

const live = $("#live");
const interval = () => $("main").dataset.live * 1000;
const isStopped = () => sessionStorage.getItem("jobpool-live") === "off";
const mustWait = () =>
  document.hidden || isStopped() || $("dialog[open]") || !getSelection().isCollapsed;

function show() {
  const hasTrouble = $("main[data-error], #stale:not([hidden])");
  const state = isStopped() ? "off" : hasTrouble ? "lost" : "on";
  live.dataset.state = state;
  live.textContent = { on: "Live", off: "Paused", lost: "Offline" }[state];
}

async function refresh() {
  if (mustWait()) return;
  const page = await load(location.href, { headers: { "Jobpool-Live": "1" } }).catch(() => null);
  if (mustWait()) return;
  const fresh = page && $("[data-root] > main", page); // an app's login page has none
  // What was there before an outage is of more use than a page about the outage.
  const isUsable = Boolean(fresh && (!fresh.dataset.error || $("main").dataset.error));
  if (isUsable) {
    document.title = page.title;
    patch($("main"), fresh);
    countTicked();
  } else {
    const trouble = fresh ? $("h1", fresh).textContent : "The dashboard does not answer";
    if ($("#stale b").textContent !== trouble) $("#stale b").textContent = trouble;
  }
  $("#stale").hidden = isUsable;
  show();
}

async function keepFresh(delay) {
  for (; $("main[data-live]"); delay = interval()) {
    await new Promise((resolve) => setTimeout(resolve, delay));
    await refresh();
  }
  live.hidden = true; // as when a job's page has come to its end
}

// The server writes times in the zone that this cookie names.
const zone = `jobpool_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
const zoneIsNew = !document.cookie.split("; ").includes(zone);
document.cookie = `${zone}; path=${document.body.dataset.root}; max-age=31536000; samesite=lax`;

if (live && $("main[data-live]")) {
  live.hidden = false;
  show();
  live.addEventListener("click", () => {
    sessionStorage.setItem("jobpool-live", isStopped() ? "on" : "off");
    show();
    refresh();
  });
  keepFresh(zoneIsNew ? 0 : interval());
}

// A search that has found nothing yet takes its next steps by itself.

async function searchOn() {
  while ($("[data-searching]")) {
    $("[data-searching] b").textContent = "Searching…";
    const next = $("main [rel=next]").href;
    const page = await load(next).catch(() => null);
    const fresh = page && $("[data-root] > main:not([data-error])", page);
    if (!fresh) return location.assign(next);
    patch($("main"), fresh);
    if (!$("[data-searching]")) history.replaceState(null, "", next);
  }
}

searchOn();

// Ticking rows

function countTicked() {
  for (const form of $$("form[data-selection]")) {
    const boxes = $$("tbody [type=checkbox]", form);
    const ticked = boxes.filter((box) => box.checked).length;
    const all = $("thead [type=checkbox]", form);
    if (!all) continue;
    all.checked = ticked > 0 && ticked === boxes.length;
    all.indeterminate = ticked > 0 && !all.checked;
    $("output", form).textContent = `${ticked} selected`;
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("thead [type=checkbox]")) {
    for (const box of $$("tbody [type=checkbox]", target.form)) box.checked = target.checked;
  }
  countTicked();
});

// A question before a change opens over the page that it is about.

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  document.body.classList.add("loading");
  if (!submitter?.matches("[data-asks]")) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, submitter));
  body.set("ask", "yes");
  const page = await load(submitter.formAction, { method: "POST", body }).catch(() => null);
  document.body.classList.remove("loading");
  const question = page && $("[data-root] > main .message", page);
  $("#stale").hidden = Boolean(question);
  if (!question) return;
  $("#question").replaceChildren(question);
  $("#question").showModal();
});

document.addEventListener("click", (event) => {
  if (event.target.closest("dialog [data-dismiss]")) {
    event.preventDefault();
    event.target.closest("dialog").close();
  }
});

addEventListener("pageshow", () => {
  document.body.classList.remove("loading");
  countTicked();
});

// A tooltip is out of a finger's reach, so a click on any time shows all of them exactly.

const toggleExactTimes = () => document.body.classList.toggle("exact-times");
document.addEventListener("click", ({ target }) => target.matches("time") && toggleExactTimes());

// Keys

let lastKey;
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  const [before, key] = [lastKey, (lastKey = event.key)];
  const row = event.target.closest("tbody tr");
  if (before === "g") {
    $$("nav [data-shortcut]").find((link) => link.dataset.shortcut === key)?.click();
  } else if (key === "/") {
    event.preventDefault();
    ($("main [type=search]") ?? $("[type=search]"))?.select();
  } else if (key === "j" || key === "k") {
    const rows = $$("main tbody tr").filter((each) => $("a", each));
    const next = rows[row ? rows.indexOf(row) + (key === "j" ? 1 : -1) : 0];
    if (next) $("a", next).focus();
  } else if (key === "x" && row) {
    $("[type=checkbox]", row)?.click();
  } else if (key === "t") {
    toggleExactTimes();
  } else if (key === "?") {
    $("#keys").showModal();
  }
});
