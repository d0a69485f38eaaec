// The form of options. Each field has the name of the service's option, and is empty for its default.

import { shownName } from "./columns.js";
import { byId, count, element } from "./dom.js";

const MOST_COLOURS = 1000;

export const form = byId("options");
form.onsubmit = (event) => event.preventDefault();
form.addEventListener("input", countHidden);

export function resetForm() {
  form.reset();
  for (const group of form.querySelectorAll("details")) group.open = false;
  countHidden();
}

/** A closed group says how many of its options are set. */
function countHidden() {
  for (const group of form.querySelectorAll("details")) {
    const set = [...group.querySelectorAll("[name]")].filter((field) => field.value).length;
    group.querySelector(".badge").textContent = set ? `${set} set` : "";
  }
}

/** As [name, value] pairs. */
export function formOptions() {
  const values = (field) => ("list" in field.dataset ? field.value.split("\n") : [field.value]);
  return [...form.elements].flatMap((field) => values(field).filter(Boolean).map((value) => [field.name, value]));
}

/** The colours on offer, which begin with the columns that are not features. */
export function offerColours(columns) {
  const select = form.elements.color_by;
  const chosen = select.value;
  const names = columns.names.filter(Boolean);
  const group = (label, members) => {
    const choices = members.slice(0, MOST_COLOURS).map((name) => new Option(shownName(name), name));
    const cut = members.length > MOST_COLOURS ? ` (the first ${count(MOST_COLOURS)})` : "";
    return choices.length ? [element("optgroup", { label: label + cut }, ...choices)] : [];
  };
  select.replaceChildren(
    new Option("Nothing", ""),
    ...group("Other columns", names.filter((name) => !columns.isFeature(name))),
    ...group("Features", names.filter(columns.isFeature)),
  );
  select.value = names.includes(chosen) ? chosen : "";
  select.disabled = !names.length;
}

/** A button's worth of a problem's `suggestions`: it fills in the form as the user would. */
export function remedyFor({ option, value }) {
  const field = form.elements[option];
  const values = [value].flat().map(String);
  const wording = [...(field.options ?? [])].find((choice) => choice.value === values[0])?.text;
  return {
    label: `${field.labels[0].firstChild.data.trim()}: ${wording ?? values.join(", ")}`,
    code: values.map((each) => `${option}=${each}`).join("&"),
    apply() {
      const earlier = "list" in field.dataset && field.value ? field.value.split("\n") : [];
      field.value = [...new Set([...earlier, ...values])].join("\n");
      field.dispatchEvent(new Event("input", { bubbles: true }));
    },
  };
}
