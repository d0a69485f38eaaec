// The stored models, and their reports.

import { byId, count, element } from "./dom.js";
import { showReport } from "./report.js";
import { request, requestJson } from "./service.js";
import { run } from "./tasks.js";

const PAGE_SIZE = 50;

export const modelLink = (id) => element("a", { href: `#model=${id}` }, id);

export function listModels(signal, cursor) {
  const query = new URLSearchParams({ limit: PAGE_SIZE, ...(cursor && { cursor }) });
  const list = async (task) => {
    const { models, next_cursor } = await requestJson(`models?${query}`, task);
    const rows = byId("model-rows");
    if (!cursor) rows.replaceChildren();
    rows.append(...models.map(row));
    byId("models").hidden = false;
    byId("no-models").hidden = rows.children.length > 0;
    byId("model-table").hidden = rows.children.length === 0;
    byId("more-models").hidden = !next_cursor;
    byId("more-models").onclick = ({ target }) => {
      target.onclick = null;
      listModels(signal, next_cursor);
    };
  };
  return run("Listing the models…", list, { signal });
}

export function openModel(id, signal) {
  const open = async (task) => {
    const report = await request(`models/${encodeURIComponent(id)}/report`, task);
    await showReport(await report.text(), id, task.signal);
  };
  return run("Drawing the report…", open, { signal });
}

function row({ model_id, n_samples, n_features, created_at, error }) {
  const name = element("th", { scope: "row" }, error ? model_id : modelLink(model_id));
  if (error) return element("tr", {}, name, element("td", { colSpan: 3, className: "error" }, error));
  const made = new Date(created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const sizes = [n_samples, n_features].map((size) => element("td", {}, size == null ? "" : count(size)));
  return element("tr", {}, name, ...sizes, element("td", { className: "wide-only note" }, made));
}
