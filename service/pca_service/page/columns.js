// The table's columns: which are features, why the others are not, and what the user has changed.

import { byId, count, element } from "./dom.js";

const MOST_LISTED = 300; // a table may have a million
const FEW = 9; // so many fit without scrolling, and need no search
const NEVER_NUMBERS = new Set(["text", "empty"]);

export class Columns {
  names = [];
  /** Why the service leaves a column out unless it is told otherwise. */
  #reasons = new Map();
  /** Of a transposed file: its own columns that did not become rows, and why. */
  #setAside = new Map();
  /** Whether a column is wanted, where the user and the service disagree. */
  #choices = new Map();
  #boxes = [];
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    byId("column-filter").value = "";
    byId("column-filter").oninput = () => this.#render();
    byId("column-list").replaceChildren();
    byId("column-list").onchange = ({ target }) => this.choose([target.value], target.checked);
    byId("tick-all").onclick = () => this.choose(this.#found().filter((name) => !this.#reasons.has(name)), true);
    byId("tick-none").onclick = () => this.choose(this.#found(), false);
    this.#render();
  }

  update({ columns, ignored_columns }) {
    const known = new Set(columns);
    this.names = [...known];
    const isChosen = ([name]) => this.#choices.has(name);
    const reasons = ignored_columns.map(({ name, reason }) => [name, reason]);
    this.#setAside = new Map(reasons.filter(([name]) => !known.has(name)));
    this.#reasons = new Map([...[...this.#reasons].filter(isChosen), ...reasons.filter((entry) => !isChosen(entry))]);
    this.#render();
  }

  isFeature = (name) => this.#choices.get(name) ?? !this.#reasons.has(name);

  get areAllUnticked() {
    return this.names.length > 0 && !this.names.some(this.isFeature);
  }

  choose(names, isWanted) {
    for (const name of names) {
      if (isWanted === !this.#reasons.has(name)) this.#choices.delete(name);
      else this.#choices.set(name, isWanted);
    }
    this.#render();
    this.#onChange();
  }

  /** As [name, value] pairs. Only `features` can bring in a column that the service would leave out. */
  options() {
    const choices = [...this.#choices];
    const excluded = choices.filter(([, isWanted]) => !isWanted).map(([name]) => name);
    const features = excluded.length < choices.length ? this.names.filter(this.isFeature) : [];
    // An empty value counts as none, and spaces around a name are ignored.
    const pairs = (option, names) => names.map((name) => [option, name || " "]);
    return [...pairs("features", features), ...pairs("exclude", excluded)];
  }

  /** A column can be left out before the service has named any. */
  #all = () => (this.names.length ? this.names : [...this.#choices.keys()]);

  #found() {
    const sought = byId("column-filter").value.toLowerCase();
    return this.#all().filter((name) => name.toLowerCase().includes(sought));
  }

  #render() {
    const [all, found] = [this.#all(), this.#found()];
    const features = this.names.filter(this.isFeature).length;
    // In a long list, the columns that were left out would be lost.
    if (all.length > FEW) found.sort((a, b) => this.#reasons.has(b) - this.#reasons.has(a));
    byId("columns").hidden = !all.length;
    byId("column-tools").hidden = all.length <= FEW;
    byId("column-count").textContent = this.names.length ? `${count(features)} of ${count(all.length)} ${features === 1 ? "is a feature" : "are features"}` : "";
    byId("columns-cut").textContent =
      found.length > MOST_LISTED ? `Showing ${MOST_LISTED} of ${count(found.length)}. Search to find the others.` : "";
    const listed = [...this.#setAside.keys(), ...found].slice(0, MOST_LISTED);
    // The boxes stay if they can, so that neither the focus nor a click that has begun is lost.
    const isSame = listed.length === this.#boxes.length && listed.every((name, i) => name === this.#boxes[i].value);
    if (!isSame) {
      this.#boxes = listed.map((value) => element("input", { type: "checkbox", value }));
      byId("column-list").replaceChildren(...this.#boxes.map(item));
    }
    for (const box of this.#boxes) this.#show(box);
  }

  #show(box) {
    const isSetAside = this.#setAside.has(box.value);
    const reason = this.#setAside.get(box.value) ?? this.#reasons.get(box.value);
    box.checked = !isSetAside && this.isFeature(box.value);
    box.disabled = isSetAside || NEVER_NUMBERS.has(reason);
    box.parentElement.querySelector(".badge").textContent = box.checked ? "" : (reason ?? "excluded");
  }
}

export const shownName = (name) => name.trim() || "(no name)";

function item(box) {
  const text = [element("bdi", {}, shownName(box.value)), element("span", { className: "badge" })];
  return element("li", {}, element("label", { className: "tick" }, box, ...text));
}
