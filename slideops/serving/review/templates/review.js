{% include "worklist.js" %}

const TILE_PX = {{ tile_px }}, DEEPEST = {{ deepest }};
const plain = { crs: L.CRS.Simple, attributionControl: false, keyboard: false, zoomSnap: 0, maxZoom: DEEPEST + 2 };
const viewer = L.map("viewer", { ...plain, wheelPxPerZoomLevel: 40, fadeAnimation: false });
const still = { zoomControl: false, dragging: false, scrollWheelZoom: false, doubleClickZoom: false, touchZoom: false };
const overview = L.map("overview", { ...plain, ...still, minZoom: -2, zoomAnimation: false });
const frame = L.rectangle([[0, 0], [0, 0]], { color: "#3454b4", weight: 2, fillOpacity: 0.08, interactive: false });
let worklist, about, shown = null, region = -1, corrections = {}, layers = [], heat = null, marks = null;

async function ask(path, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, sending).catch(() => null);
  if (response?.ok) return response.json();
  const told = await response?.json().catch(() => null);
  throw new Error(typeof told?.detail === "string" ? told.detail : "the viewer has stopped, or has been started again");
}

// The slide

const boundsOf = (x, y, width, height) => L.latLngBounds([[x, y], [x + width, y + height]].map((at) => viewer.unproject(at, DEEPEST)));

function tiles(path) {
  const options = { tileSize: TILE_PX, bounds: boundsOf(...shown.area), minNativeZoom: 0, maxNativeZoom: DEEPEST, minZoom: -2, maxZoom: plain.maxZoom };
  return L.tileLayer(`/cases/${shown.key}/${path}/{z}/{x}/{y}`, { ...options, className: path, updateWhenZooming: false, updateWhenIdle: false });
}

async function show(slide) {
  $("patient").value = corrections[slide.digest]?.at(-1).patient_id ?? slide.patient;
  $("label").value = corrections[slide.digest]?.at(-1).label ?? "";
  $("note").value = corrections[slide.digest]?.at(-1).note ?? "";
  showCorrection();
  for (const layer of [...layers, heat, marks]) layer?.remove();
  shown = null;
  const found = await ask(`/cases/${slide.key}`).catch((error) => ({ problem: `${error.message}.`, maps: [] }));
  if (worklist.chosen !== slide || shown) return;
  Object.assign($("problem"), { textContent: found.problem, hidden: !found.problem });
  $("overview").hidden = $("scale").hidden = $("whole").disabled = Boolean(found.problem);
  const before = $("which").value;
  $("which").replaceChildren(...found.maps.map((name) => new Option(name, name, false, name === before)));
  $("which").hidden = found.maps.length < 2;
  $("next").disabled = !found.maps.length;
  $("place").textContent = "";
  if (found.problem) return;
  shown = { ...found, key: slide.key, mpp: slide.mpp };
  for (const map of [viewer, overview]) map.invalidateSize().setMinZoom(-2).fitBounds(boundsOf(...shown.area), { animate: false });
  viewer.setMinZoom(Math.max(viewer.getZoom() - 1, 0));
  layers = [tiles("tissue").addTo(viewer), tiles("tissue").addTo(overview), frame.addTo(overview)];
  layers[0].on("tileerror", () => Object.assign($("problem"), { textContent: "Part of this slide cannot be read.", hidden: false }));
  showMap();
  showView();
}

function showMap() {
  for (const layer of [heat, marks]) layer?.remove();
  if (!shown?.maps.length) return;
  region = -1;
  heat = tiles(`heat/${$("which").selectedIndex}`).addTo(viewer);
  const outline = { color: "#1d2330", weight: 2, fill: false, interactive: false, className: "mark" };
  marks = L.layerGroup(regions().map(([x, y]) => L.rectangle(boundsOf(x, y, shown.side, shown.side), outline))).addTo(viewer);
  $("place").textContent = regions().length ? "" : "No part stands out";
  fade();
}

const regions = () => shown?.marks?.[$("which").selectedIndex] ?? [];
const fade = () => heat?.setOpacity($("heat").checked ? $("opacity").value : 0);

function goToRegion(step) {
  const count = regions().length;
  if (!count) return;
  region = (Math.max(region, step < 0 ? 0 : -1) + step + count) % count;
  const bounds = boundsOf(...regions()[region], shown.side, shown.side);
  viewer.setView(bounds.getCenter(), Math.min(Math.floor(viewer.getBoundsZoom(bounds.pad(0.1))), DEEPEST + 1));
  $("place").textContent = `Region ${region + 1} of ${count}`;
}

function showView() {
  if (!shown) return;
  frame.setBounds(viewer.getBounds());
  $("scale").hidden = !shown.mpp;
  const micronsToAPixel = shown.mpp * 2 ** (DEEPEST - viewer.getZoom()), most = 140 * micronsToAPixel;
  const power = 10 ** Math.floor(Math.log10(most)), microns = power * [5, 2, 1].find((step) => step * power <= most);
  $("scale").style.width = `${microns / micronsToAPixel}px`;
  $("scale").textContent = microns < 1000 ? `${microns} µm` : `${microns / 1000} mm`;
}

// Corrections

const said = (own) => (own.action === "unusable" ? "found it unusable" : `${own.action === "agree" ? "agreed on" : "labelled it"} ${own.label}`);
const standing = () => corrections[worklist.chosen?.digest]?.at(-1);

function showCorrection() {
  const slide = worklist.chosen, own = standing();
  if (!slide) return;
  for (const button of $("answers").children) {
    const { action, label } = button.answer;
    button.ariaPressed = String(own?.action === action && (action !== "relabel" || own.label === label));
    button.disabled = !slide.digest;
  }
  $("undo").hidden = !own;
  const earlier = corrections[slide.digest]?.findLast((other) => other.author !== own.author);
  const words = own && [
    `Saved: ${own.author} ${said(own)}, ${new Date(own.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}.`,
    earlier && `Before that, ${earlier.author} ${said(earlier)}.`,
    own.label && !own.patient_id && about.needsPatient && "Give its patient, or it cannot be trained on.",
  ];
  Object.assign($("saved"), { textContent: words?.filter(Boolean).join(" ") ?? "", className: "" });
}

function take(latest) {
  corrections = latest;
  for (const slide of worklist.slides) slide.row?.classList.toggle("reviewed", slide.digest in corrections);
  showCorrection();
}

// One at a time, so that quick keys are saved in the order in which they were pressed.
let saving = Promise.resolve();
function send(request) {
  const failed = (error) => Object.assign($("saved"), { textContent: `Not saved: ${error.message}`, className: "disagrees" });
  saving = saving.then(request).then(take).catch(failed);
}

const signed = () => ({ author: $("author").value.trim() || about.author });

function correct({ action, label }) {
  const path = `/cases/${worklist.chosen.key}/corrections`;
  const answer = { action, label, patient: $("patient").value, note: $("note").value, ...signed() };
  send(() => ask(path, answer));
}

function undo() {
  const { digest } = worklist.chosen;
  send(() => (corrections[digest] ? ask(`/corrections/${corrections[digest].at(-1).id}/undo`, signed()) : corrections));
}

function offerAnswers() {
  const labels = about.classes.map((label, index) => [label, index < 9 ? `${index + 1}` : "", { action: "relabel", label }]);
  const answers = [...(about.typing ? [] : [["Agree", "A", { action: "agree" }], ...labels]), ["Unusable", "U", { action: "unusable" }]];
  // With no classes to choose from, the label is typed.
  $("label").parentElement.hidden = !about.typing;
  $("label").placeholder = about.typing;
  $("label").onchange = () => $("label").value && correct({ action: "relabel", label: $("label").value });
  $("answers").replaceChildren(...answers.map(([name, key, answer]) =>
    make("button", { answer, shortcut: key.toLowerCase(), onclick: () => correct(answer) }, `${name} `, key && make("kbd", {}, key))));
}

// The keyboard

const pan = (x, y) => () => shown && viewer.panBy([x * 200, y * 200]);
const KEYS = {
  arrowdown: () => worklist.move(1),
  arrowup: () => worklist.move(-1),
  "shift arrowdown": pan(0, 1),
  "shift arrowup": pan(0, -1),
  "shift arrowleft": pan(-1, 0),
  "shift arrowright": pan(1, 0),
  "+": () => shown && viewer.zoomIn(),
  "=": () => shown && viewer.zoomIn(),
  "-": () => shown && viewer.zoomOut(),
  n: () => goToRegion(1),
  "shift n": () => goToRegion(-1),
  w: () => shown && viewer.fitBounds(boundsOf(...shown.area)),
  h: () => $("heat").click(),
  m: () => shown?.maps.length && (($("which").selectedIndex = ($("which").selectedIndex + 1) % shown.maps.length), showMap()),
  l: () => $("label").select(),
  p: () => $("patient").select(),
  t: () => $("note").select(),
  z: undo,
  "/": () => $("search").select(),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (typing(event)) return void (["Enter", "Escape"].includes(event.key) && event.target.blur());
  const key = event.key.toLowerCase(), button = [...$("answers").children].find((own) => own.shortcut === key);
  const act = (event.shiftKey && KEYS[`shift ${key}`]) || KEYS[key] || (button && !event.repeat && (() => button.click()));
  if (!act || !(worklist.chosen || key === "/")) return;
  event.preventDefault();
  act();
}

async function start() {
  [about, corrections] = await Promise.all([ask("/cases"), ask("/corrections")]);
  worklist = new Worklist(about, show, (slide) => $("undone").checked && slide.digest in corrections);
  $("empty").hidden = about.slides.length > 0;
  $("author").value = localStorage.author ?? about.author;
  $("author").onchange = () => (localStorage.author = $("author").value);
  $("patient").onchange = $("note").onchange = () => standing() && correct(standing());
  $("heat").onchange = $("opacity").oninput = fade;
  $("which").onchange = () => (showMap(), $("which").blur());
  $("next").onclick = KEYS.n;
  $("whole").onclick = KEYS.w;
  $("undo").onclick = undo;
  viewer.on("move zoom resize", showView);
  overview.on("click", (event) => viewer.panTo(event.latlng));
  new ResizeObserver(() => viewer.invalidateSize()).observe($("stage"));
  document.onkeydown = onKey;
  offerAnswers();
  worklist.list();
  take(corrections);
  // Others may be reviewing too.
  setInterval(() => (saving = saving.then(() => ask("/corrections")).then((latest) => JSON.stringify(latest) !== JSON.stringify(corrections) && take(latest), () => {})), 5000);
}

start();
