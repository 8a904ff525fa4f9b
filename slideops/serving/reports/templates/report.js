{% include "worklist.js" %}

const batch = JSON.parse($("batch").textContent), { classes, ordered, colours } = batch;
const worklist = new Worklist(batch, show);
let drawing = null;

function show(slide) {
  const stored = $(`pictures-${slide.place}`);
  // While the file loads, a slide's pictures may not have arrived, or not whole.
  const pictures = stored?.nextSibling && JSON.parse(stored.textContent);
  $("scored").hidden = !slide.call;
  for (const part of document.querySelectorAll(".pictured")) part.hidden = !pictures;
  if (pictures) showPictures(slide, pictures);
}

function showPictures(slide, pictures) {
  const { cells, side } = pictures;
  $("mildest").textContent =
    `This slide is called ${slide.call}. Its hottest cells are merely the least like ${slide.call}, and are not a finding.`;
  $("mildest").hidden = !ordered || slide.call !== classes[0] || !cells.length;
  $("reduced").hidden = !pictures.reduced;
  $("png").href = `heatmaps/${slide.file}.png`;
  Object.assign($("geojson"), { href: `qupath/${slide.file}.geojson`, hidden: pictures.qupath === false });
  $("cell-size").textContent = slide.mpp && cells.length ? `${Math.round(side * slide.mpp)} µm` : "";
  showCells(cells);

  // For each pixel, the column or row of the map that it lies in.
  const [columns, rows] = [pictures.widths, pictures.heights].map((all) => all.flatMap((n, i) => Array(n).fill(i)));
  Object.assign($("map"), { width: columns.length, height: rows.length });
  $("stage").style.setProperty("--aspect", columns.length / rows.length);
  $("overview").src = pictures.overview;
  const maps = make("img", { src: pictures.maps });
  drawing = { pictures, maps, columns, rows, width: pictures.widths.length, height: pictures.heights.length };
  maps.onload = () => drawing.maps === maps && offerHeads();
}

function showCells(cells) {
  $("unmarked").hidden = cells.length > 0;
  $("cells").replaceChildren(...cells.map(({ crop, heat, at: [x, y] }, index) =>
    make("figure", { title: `At x ${x}, y ${y} px` },
      crop ? make("button", { onclick: () => enlarge(crop) }, make("img", { src: crop, alt: `Cell ${index + 1}` })) : `x ${x}, y ${y}`,
      make("figcaption", {}, make("b", {}, index + 1), ` · heat ${heat.toFixed(2)}`))));
  $("marks").replaceChildren(...cells.map(({ box }, index) => {
    const style = ["left", "top", "width", "height"].map((edge, i) => `${edge}: ${box[i] * 100}%`).join(";");
    return make("div", { style, className: box[2] < 0.04 ? "small" : "" }, make("b", {}, index + 1));
  }));
}

function enlarge(crop) {
  $("enlarged").firstElementChild.src = crop;
  $("enlarged").showModal();
}

function offerHeads() {
  const count = drawing.maps.height / drawing.height, before = $("head").selectedIndex;
  const evidence = `Evidence for ${worklist.chosen.evidence}`;
  const names = Array.from({ length: count }, (_, head) => (head ? `Attention of head ${head}` : evidence));
  $("head").replaceChildren(...names.map((name, head) => new Option(name, head, false, head === before)));
  $("head").hidden = count === 1;
  drawMap();
}

function drawMap() {
  const { maps, columns, rows, width, height } = drawing, head = $("head").selectedIndex;
  const source = make("canvas", { width, height }).getContext("2d");
  showCells(head ? drawing.pictures.heads?.[head - 1] ?? [] : drawing.pictures.cells);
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
  if (event.ctrlKey || event.metaKey || event.altKey || $("enlarged").open) return;
  if (event.key.toLowerCase() === "h" && !typing(event)) $("heat").click();
  if (!step || event.target === $("head")) return;
  event.preventDefault();
  worklist.move(step);
}

$("head").onchange = drawMap;
$("heat").onchange = () => ($("map").hidden = !$("heat").checked);
$("enlarged").onclick = () => $("enlarged").close();
document.onkeydown = onKey;
const awaiting = setInterval(() => document.querySelector(".pictured").hidden && worklist.choose(worklist.chosen), 100);
document.addEventListener("DOMContentLoaded", () => {
  clearInterval(awaiting);
  worklist.choose(worklist.chosen);
});
paint($("ramp"), (x) => x);
worklist.list();
