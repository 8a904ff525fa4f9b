"use strict";
const $ = (id) => document.getElementById(id);
const { slides, classes, ordered, statuses, colours } = JSON.parse($("batch").textContent);
const heads = [...document.querySelectorAll("[data-column]")];
let order = slides, visible = slides, chosen = null, drawing = null;

// Text only ever enters the page as text nodes.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const percent = (share) => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
const badge = (slide) => make("span", { className: `status ${slide.status}` }, statuses[slide.status]);
const collator = new Intl.Collator(undefined, { numeric: true });
const severer = (field) => (a, b) => classes.indexOf(b[field]) - classes.indexOf(a[field]);

const COLUMNS = {
  id: { cell: (s) => make("td", {}, s.id), compare: (a, b) => collator.compare(a.id, b.id) },
  status: { cell: (s) => make("td", { title: s.message }, badge(s)), compare: (a, b) => a.place - b.place },
  call: { cell: (s) => make("td", {}, s.call), compare: severer("call") },
  probability: {
    cell: (s) => make("td", {}, s.probabilities.length ? percent(s.probability) : ""),
    compare: (a, b) => a.probability - b.probability,
  },
  label: {
    cell: (s) => make("td", { className: s.call && s.label !== s.call ? "disagrees" : "" }, s.label),
    compare: severer("label"),
  },
};

function list() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const wanted = [...document.querySelectorAll("[name=status]:checked")].map((box) => box.value);
  visible = order.filter((slide) => wanted.includes(slide.status) && words.every((word) => slide.text.includes(word)));
  $("rows").replaceChildren();
  for (const slide of visible) $("rows").append(slide.row);
  $("count").textContent = `${visible.length} of ${slides.length} shown.`;
  if (!visible.includes(chosen)) choose(visible[0]);
}

function sortBy(head) {
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  for (const other of heads) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  order = [...slides].sort((a, b) => sign * COLUMNS[head.dataset.column].compare(a, b));
  list();
}

function choose(slide) {
  if (chosen) chosen.row.ariaCurrent = null;
  chosen = slide;
  $("slide").hidden = !slide;
  if (!slide) return;
  slide.row.ariaCurrent = "true";
  $("name").textContent = slide.id;
  $("status").replaceChildren(badge(slide));
  const facts = { Called: slide.call, Labelled: slide.label, Patient: slide.patient };
  $("facts").textContent = Object.entries(facts).filter(([, value]) => value).map((fact) => fact.join(" ")).join(" · ");
  const className = slide.status === "ok" ? "note" : "warning";
  Object.assign($("message"), { textContent: slide.message, hidden: !slide.message, className });
  const stored = $(`pictures-${slide.place}`);
  // While the file loads, a slide's pictures may not have arrived, or not whole.
  const pictures = stored?.nextSibling && JSON.parse(stored.textContent);
  $("scored").hidden = !slide.probabilities.length;
  for (const part of document.querySelectorAll(".pictured")) part.hidden = !pictures;
  if (slide.probabilities.length) showProbabilities(slide);
  if (pictures) showPictures(slide, pictures);
}

function showProbabilities(slide) {
  const bars = classes.flatMap((name, index) => {
    const share = slide.probabilities[index], className = name === slide.call ? "called" : "";
    const bar = make("i", { className, style: `width: ${share * 100}%` });
    return [make("span", { className }, name), bar, make("span", { className }, percent(share))];
  });
  $("probabilities").replaceChildren(...bars);
  $("mildest").textContent =
    `This slide is called ${slide.call}. Its hottest cells are merely the least like ${slide.call}, and are not a finding.`;
}

function showPictures(slide, pictures) {
  const { cells, side } = pictures;
  $("mildest").hidden = !ordered || slide.call !== classes[0] || !cells.length;
  $("unmarked").hidden = cells.length > 0;
  $("reduced").hidden = !pictures.reduced;
  $("png").href = `heatmaps/${slide.file}.png`;
  $("geojson").href = `qupath/${slide.file}.geojson`;
  $("geojson").hidden = pictures.qupath === false;
  $("cell-size").textContent = slide.mpp && cells.length ? `${Math.round(side * slide.mpp)} µm` : "";
  $("cells").replaceChildren(...cells.map(({ crop, heat, at: [x, y] }, index) =>
    make("figure", { title: `At x ${x}, y ${y} px` },
      crop ? make("img", { src: crop, alt: `Cell ${index + 1}` }) : `x ${x}, y ${y}`,
      make("figcaption", {}, make("b", {}, index + 1), ` · heat ${heat.toFixed(2)}`))));
  $("marks").replaceChildren(...cells.map(({ box }, index) => {
    const style = ["left", "top", "width", "height"].map((edge, i) => `${edge}: ${box[i] * 100}%`).join(";");
    return make("div", { style, className: box[2] < 0.04 ? "small" : "" }, make("b", {}, index + 1));
  }));

  // For each pixel, the column or row of the map that it lies in.
  const [columns, rows] = [pictures.widths, pictures.heights].map((all) => all.flatMap((n, i) => Array(n).fill(i)));
  Object.assign($("map"), { width: columns.length, height: rows.length });
  $("stage").style.setProperty("--aspect", columns.length / rows.length);
  $("overview").src = pictures.overview;
  const maps = make("img", { src: pictures.maps });
  drawing = { maps, columns, rows, width: pictures.widths.length, height: pictures.heights.length };
  maps.onload = () => drawing.maps === maps && offerHeads();
}

function offerHeads() {
  const count = drawing.maps.height / drawing.height, before = $("head").selectedIndex;
  const evidence = `Evidence for ${ordered ? "disease" : chosen.call}`;
  const names = Array.from({ length: count }, (_, head) => (head ? `Attention of head ${head}` : evidence));
  $("head").replaceChildren(...names.map((name, head) => new Option(name, head, false, head === before)));
  $("head").hidden = count === 1;
  drawMap();
}

function drawMap() {
  const { maps, columns, rows, width, height } = drawing, head = $("head").selectedIndex;
  const source = make("canvas", { width, height }).getContext("2d");
  $("marks").hidden = head > 0;
  source.drawImage(maps, 0, -head * height);
  const levels = source.getImageData(0, 0, width, height).data;
  paint($("map"), (x, y) => levels[4 * (rows[y] * width + columns[x])]);
}

function paint(canvas, levelAt) {
  const image = new ImageData(canvas.width, canvas.height), pixels = new Uint32Array(image.data.buffer);
  const palette = new Uint32Array(Uint8Array.from(colours.flat()).buffer);
  for (let y = 0, i = 0; y < image.height; y++) for (let x = 0; x < image.width; x++) pixels[i++] = palette[levelAt(x, y)];
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function onKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.toLowerCase() === "h" && event.target !== $("search")) $("heat").click();
  if (!step || event.target === $("head")) return;
  event.preventDefault();
  choose(visible[visible.indexOf(chosen) + step] ?? chosen);
  chosen?.row.scrollIntoView({ block: "nearest" });
}

slides.forEach((slide, place) => {
  slide.place = place;
  slide.probability = slide.probabilities[classes.indexOf(slide.call)] ?? -1;
  slide.text = [slide.id, slide.patient, slide.call, slide.label, slide.message].join(" ").toLowerCase();
  slide.row = make("tr", { onclick: () => choose(slide) }, ...heads.map((head) => COLUMNS[head.dataset.column].cell(slide)));
});
for (const head of heads) head.onclick = () => sortBy(head);
$("worklist").oninput = list;
$("head").onchange = drawMap;
$("heat").onchange = () => ($("overlay").hidden = !$("heat").checked);
document.onkeydown = onKey;
const awaiting = setInterval(() => document.querySelector(".pictured").hidden && choose(chosen), 100);
document.addEventListener("DOMContentLoaded", () => {
  clearInterval(awaiting);
  choose(chosen);
});
paint($("ramp"), (x) => x);
list();
