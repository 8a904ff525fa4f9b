"use strict";
// The report and the viewer share this list of slides.
const $ = (id) => document.getElementById(id);

// Text only ever enters the page as text nodes.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const percent = (share) => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const collator = new Intl.Collator(undefined, { numeric: true });
const typing = (event) => event.target.matches("input[type=text], input[type=search], select");

class Worklist {
  // `show` is called with each slide that is chosen. `hides` may keep more slides out of the list.
  constructor({ slides, classes, statuses, call }, show, hides = () => false) {
    Object.assign(this, { slides, classes, statuses, call, show, hides, order: slides, visible: slides, chosen: null });
    const severity = (text) => (classes.length ? classes.indexOf(text) : text ? parseFloat(text) : -Number.MAX_VALUE);
    const severer = (field) => (a, b) => severity(b[field]) - severity(a[field]);
    document.querySelector("[data-column=call] button").textContent = call;
    this.comparisons = {
      id: (a, b) => collator.compare(a.id, b.id),
      status: (a, b) => a.place - b.place,
      call: severer("call"),
      probability: (a, b) => a.probability - b.probability,
      label: severer("label"),
    };
    this.heads = [...document.querySelectorAll("[data-column]")];
    const counts = {};
    slides.forEach((slide, place) => {
      counts[slide.status] = (counts[slide.status] ?? 0) + 1;
      slide.place = place;
      slide.probability = slide.probabilities[classes.indexOf(slide.call)] ?? -1;
      const words = [slide.id, slide.patient, slide.call, slide.label, slide.message, statuses[slide.status], slide.batch];
      slide.text = folded(words.join(" "));
    });
    $("statuses").replaceChildren(...Object.keys(counts).map((value) =>
      make("label", { className: `status ${value}` },
        make("input", { type: "checkbox", name: "status", value, checked: true, autocomplete: "off" }),
        ` ${counts[value]} ${statuses[value]}`)));
    for (const head of this.heads) head.onclick = () => this.sortBy(head);
    $("worklist").oninput = () => this.list();
    addEventListener("pageshow", (event) => event.persisted && this.list());
  }

  badge(slide) {
    return make("span", { className: `status ${slide.status}` }, this.statuses[slide.status]);
  }

  rowOf(slide) {
    const cells = {
      id: () => make("span", { className: "id", title: slide.id }, slide.id),
      status: () => make("span", {}, this.badge(slide)),
      call: () => make("span", {}, slide.call),
      probability: () => make("span", {}, slide.probabilities.length ? percent(slide.probability) : ""),
      label: () => make("span", { className: slide.disagrees ? "disagrees" : "" }, slide.label),
    };
    const reason = make("small", { className: "reason", hidden: !slide.message }, slide.message);
    const row = { className: "row", role: "listitem", onclick: () => this.choose(slide) };
    return (slide.row ??= make("div", row, ...this.heads.map((head) => cells[head.dataset.column]()), reason));
  }

  list() {
    const words = folded($("search").value).split(/\s+/);
    const wanted = [...document.querySelectorAll("[name=status]:checked")].map((box) => box.value);
    const matches = (slide) => wanted.includes(slide.status) && words.every((word) => slide.text.includes(word));
    this.visible = this.order.filter((slide) => matches(slide) && !this.hides(slide));
    const rows = new DocumentFragment();
    for (const slide of this.visible) rows.append(slide.row ?? this.rowOf(slide));
    $("rows").replaceChildren(rows);
    $("count").textContent = `${this.visible.length} of ${this.slides.length} shown.`;
    if (!this.visible.includes(this.chosen)) this.choose(this.visible[0]);
    this.chosen?.row.scrollIntoView({ block: "nearest" });
  }

  sortBy(head) {
    const sign = head.ariaSort === "ascending" ? -1 : 1;
    for (const other of this.heads) other.ariaSort = null;
    head.ariaSort = sign > 0 ? "ascending" : "descending";
    this.order = [...this.slides].sort((a, b) => sign * this.comparisons[head.dataset.column](a, b));
    this.list();
  }

  move(step) {
    this.choose(this.visible[this.visible.indexOf(this.chosen) + step] ?? this.chosen);
    this.chosen?.row.scrollIntoView({ block: "nearest" });
  }

  choose(slide) {
    if (this.chosen) this.chosen.row.ariaCurrent = null;
    this.chosen = slide;
    $("slide").hidden = !slide;
    if (!slide) return;
    slide.row.ariaCurrent = "true";
    $("name").textContent = slide.id;
    $("status").replaceChildren(this.badge(slide));
    const facts = { [this.classes.length ? "Called" : this.call]: slide.call, Labelled: slide.label, Patient: slide.patient, From: slide.batch };
    $("facts").textContent = Object.entries(facts).filter(([, value]) => value).map((fact) => fact.join(" ")).join(" · ");
    const className = ["ok", "finding"].includes(slide.status) ? "note" : "warning";
    Object.assign($("message"), { textContent: slide.message, hidden: !slide.message, className });
    $("probabilities").replaceChildren(...slide.probabilities.flatMap((share, index) => {
      const name = this.classes[index], className = name === slide.call ? "called" : "";
      const bar = make("i", { className, style: `width: ${share * 100}%` });
      return [make("span", { className }, name), bar, make("span", { className }, percent(share))];
    }));
    this.show(slide);
  }
}
