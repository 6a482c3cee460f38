// Polls the view, signs in, and carries out the buttons.
const POLL_MS = 1500;
const TIMEOUT_MS = 15_000;
const SNOOZE_MS = 5 * 60_000;
const AIM_MS = 4000;
const SETTLE_MS = 700;

const byId = (id) => document.getElementById(id);
const view = byId("view");
const signIn = byId("sign-in");
const snoozed = new Map(JSON.parse(stored("sessionStorage", "snoozed") ?? "[]"));
const settling = new WeakMap();
let token = stored("sessionStorage", "token") ?? "";
let aimedAt = -Infinity;
let lastHeard = null;
let latestRequest = 0;
let timer;

function say(id, text) {
  byId(id).hidden = !text;
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showConnection(state, text) {
  byId("connection").dataset.state = state;
  say("connection", text);
  view.classList.toggle("stale", state === "down");
  if (state !== "down") say("unreachable", "");
}

function request(path, method = "GET") {
  // A header holds bytes, so a token with other letters goes as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  return fetch(path, { method, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
}

function askForToken() {
  showConnection("locked", "Signed out");
  view.replaceChildren();
  document.title = "loopsight";
  byId("wrong-token").hidden = !token;
  token = "";
  stored("sessionStorage", "token", token);
  signIn.hidden = false;
  signIn.elements.token.select();
}

// A button that has just appeared or moved ignores clicks for a moment: they were meant for what was there before.
function guardingClicks(change) {
  const place = (button) => {
    const { x, y } = button.getBoundingClientRect();
    return { x, y };
  };
  const before = new Map(all("[data-post]").map((button) => [button, place(button)]));
  const firstView = !view.firstChild;
  change();
  if (firstView) return;
  for (const [button, now] of all("[data-post]").map((button) => [button, place(button)])) {
    const was = before.get(button);
    if (was && Math.hypot(now.x - was.x, now.y - was.y) < 12) continue;
    button.setAttribute("aria-disabled", "true");
    clearTimeout(settling.get(button));
    settling.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), SETTLE_MS));
  }
}

function hideSnoozed(root) {
  for (const [banner, until] of snoozed) if (until <= Date.now()) snoozed.delete(banner);
  for (const banner of all("[data-banner]", root)) banner.hidden = snoozed.has(banner.dataset.banner);
}

function show(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const fresh = template.content;
  showChoices(fresh);
  hideSnoozed(fresh);
  for (const span of all("[data-host]", fresh)) span.textContent = `${location.protocol}//${location.hostname}`;
  for (const span of all("[data-address]", fresh)) span.textContent = new URL(".", location).href;
  guardingClicks(() => patchChildren(view, fresh));
  const active = Number(view.querySelector("[data-active]")?.dataset.active ?? 0);
  document.title = active ? `(${active}) loopsight` : "loopsight";
}

async function refresh({ afterClick = false } = {}) {
  clearTimeout(timer);
  const number = ++latestRequest;
  try {
    const response = await request(afterClick ? "page/view?fresh" : "page/view");
    const html = await response.text();
    if (number !== latestRequest) return;
    if (response.status === 401) return askForToken();
    if (response.status === 507) say("refused", `“${button.textContent}” is in force, but the disk is full, so a restart would undo it.`);
    else if (!response.ok) throw new Error(`it answered ${response.status}`);
    lastHeard = new Date();
    signIn.hidden = true;
    const aiming = !afterClick && performance.now() - aimedAt < AIM_MS;
    showConnection(aiming ? "held" : "live", aiming ? "Holding still for your click" : "Live");
    if (!aiming) show(html);
  } catch (error) {
    if (number !== latestRequest) return;
    showConnection("down", "Not connected");
    const age = lastHeard ? ` What you see is from ${lastHeard.toISOString().slice(11, 19)} UTC.` : "";
    say("unreachable", `The service cannot be reached (${error.message}).${age} Trying again.`);
  }
  timer = setTimeout(refresh, POLL_MS);
}

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    aimedAt = event.target.closest?.("[data-post], [data-snooze]") ? performance.now() : -Infinity;
  });
}

onClick("[data-post]", async (button) => {
  if (button.matches("[aria-disabled], [aria-busy]")) return;
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  button.setAttribute("aria-busy", "true");
  say("refused", "");
  try {
    const response = await request(button.dataset.post, "POST");
    if (response.status === 507) say("refused", `“${button.textContent}” is in force, but the disk is full, so a restart would undo it.`);
    else if (!response.ok) throw new Error(`the service answered ${response.status}`);
  } catch (error) {
    say("refused", `“${button.textContent}” did not go through (${error.message}).`);
  }
  aimedAt = -Infinity;
  await refresh({ afterClick: true });
  button.removeAttribute("aria-busy");
});

onClick("[data-snooze]", (button, event) => {
  // The second half of a double click would land on the next banner.
  if (event.detail > 1) return;
  snoozed.set(button.closest("[data-banner]").dataset.banner, Date.now() + SNOOZE_MS);
  stored("sessionStorage", "snoozed", JSON.stringify([...snoozed]));
  aimedAt = -Infinity;
  guardingClicks(() => hideSnoozed(view));
});

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token = signIn.elements.token.value.trim();
  stored("sessionStorage", "token", token);
  signIn.reset();
  refresh();
});

// Browsers slow the timers of a tab in the background.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && signIn.hidden) refresh();
});

refresh();
