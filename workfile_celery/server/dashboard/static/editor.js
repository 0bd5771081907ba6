// The editor's page. The server does all the checking; nothing here knows a format.

import { drawGraphs } from "./graph.js";
import { confirmed, goTo, post } from "./requests.js";
import { Source, severity, wording } from "./source.js";

const QUIET_MS = 350;
const element = (id) => document.getElementById(id);
const { url, name } = element("editor").dataset;
const opening = JSON.parse(element("editor").dataset.opening);

// What this page last knew of the draft and the deployment. The server refuses a change if either has moved on.
let { revision, generation, checked } = opening;
let timer;
let busy = false;

const source = await Source.open(element("source"), opening.source, {
  editable: opening.editable,
  onChange() {
    clearTimeout(timer);
    timer = setTimeout(() => check().catch(report), QUIET_MS);
    Object.assign(element("verdict"), { textContent: "checking" }).dataset.status = "";
    element("saved").textContent = source.text === saved ? "" : "Not saved";
    offer();
  },
});
let saved = source.text;

function report(refusal) {
  element("refusal").textContent = refusal.message;
}

async function check() {
  const text = source.text;
  const reply = await post(`${url}/check`, { source: text });
  if (text === source.text) show((checked = reply));
  return reply;
}

function show({ verdict, diagnostics, file, format, graph, diff, added, removed }) {
  Object.assign(element("verdict"), { textContent: verdict }).dataset.status = verdict;
  if (format) element("format").textContent = format;
  source.mark(diagnostics.filter((fault) => fault.file === file));
  element("problems").replaceChildren(...diagnostics.map((fault) => problem(fault, fault.file === file)));
  element("problems").hidden = !diagnostics.length;
  // The server has escaped it.
  element("diff").innerHTML = diff;
  element("changes").textContent = added || removed ? `+${added} −${removed}` : "";
  const picture = element("graph");
  if (verdict === "valid") graph ? (picture.dataset.source = graph) : delete picture.dataset.source;
  picture.classList.toggle("stale", verdict !== "valid");
  picture.hidden = !picture.dataset.source;
  element("no-graph").hidden = !picture.hidden;
  element("no-graph").textContent = verdict === "valid" ? "This workflow is too large to draw here." : "The graph appears once the source is valid.";
  if (!element("graph-panel").hidden) drawGraphs();
  offer();
}

function problem(fault, isHere) {
  const place = document.createElement("code");
  Object.assign(place, { className: "toned", textContent: `${isHere ? "" : `${fault.file}:`}${fault.line}:${fault.column} ${fault.code}` });
  const row = document.createElement(isHere ? "button" : "p");
  row.dataset.status = severity(fault);
  row.append(place, ` ${wording(fault)}`);
  if (isHere) row.onclick = () => source.reveal(fault);
  return row;
}

function offer() {
  if (!opening.editable) return;
  element("save").disabled = busy;
  element("activate").disabled = busy || element("verdict").dataset.status !== "valid";
  element("discard").hidden = !revision;
}

function turnTo(tab) {
  for (const [each, panel] of [["graph", "graph-panel"], ["diff", "diff"]]) {
    element(`${each}-tab`).ariaSelected = each === tab;
    element(panel).hidden = each !== tab;
  }
  if (tab === "graph") drawGraphs();
}

// Whether it was saved.
async function save(text) {
  try {
    ({ revision } = await post(`${url}/draft`, { source: text, revision }));
  } catch (refusal) {
    if (refusal.code !== "draft.stale") throw refusal;
    const now = await check();
    const news = now.revision ? `${now.saved_by ?? "Somebody"} has saved another draft` : "The draft was activated or discarded";
    if (!(await confirmed(`${news} since you opened this one. Save yours in its place?`, "Save mine"))) return false;
    revision = now.revision;
    return save(text);
  }
  saved = text;
  element("saved").textContent = source.text === saved ? "Draft saved" : "Not saved";
  return true;
}

async function activate() {
  const text = source.text;
  const now = await check();
  if (now.verdict !== "valid") return;
  turnTo("diff");
  const moved = now.generation === generation ? "" : `${name} has changed since you opened this page, and the diff is against it as it is now. `;
  const question = `${moved}Activate this source, with ${now.added} lines added and ${now.removed} removed? New runs follow it, and runs in flight keep their version.`;
  if (!(await confirmed(question, "Activate")) || !(await save(text))) return;
  generation = now.generation;
  const { location, notice } = await post(`${url}/activate`, { revision, generation });
  goTo(location, notice);
}

async function discard() {
  if (!(await confirmed("Discard the draft, and what you have typed since?", "Discard"))) return;
  const { location, notice } = await post(`${url}/discard`, { revision });
  saved = source.text;
  goTo(location, notice);
}

async function act(action) {
  if (busy) return;
  busy = true;
  offer();
  element("refusal").replaceChildren();
  await action().catch(report);
  busy = false;
  offer();
}

element("graph-tab").onclick = () => turnTo("graph");
element("diff-tab").onclick = () => turnTo("diff");
if (opening.editable) {
  element("save").onclick = () => act(() => save(source.text));
  element("activate").onclick = () => act(activate);
  element("discard").onclick = () => act(discard);
  addEventListener("keydown", (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    element("save").click();
  });
  addEventListener("beforeunload", (event) => source.text === saved || event.preventDefault());
}
show(checked);
