// Work in progress, and what to do when it is refused.

import { byId, element } from "./dom.js";
import { askForKey } from "./key.js";
import { Problem } from "./service.js";

const STOPPED = new Problem({ title: "Stopped", status: 0, detail: "You stopped it before it had finished." });

/**
 * Run `work(task)` under a progress bar, and show any problem with `remedies(problem)` beside it.
 * Aborting `signal` ends it silently.
 */
export async function run(label, work, { signal = new AbortController().signal, remedies = () => [] } = {}) {
  const stopper = new AbortController();
  const progress = showProgress(label, () => stopper.abort(STOPPED));
  try {
    await work({ signal: AbortSignal.any([signal, stopper.signal]), onUpload: progress.onUpload });
  } catch (problem) {
    if (signal.aborted) return;
    if (!(problem instanceof Problem)) throw problem;
    const retry = () => {
      clearNotices();
      return run(label, work, { signal, remedies });
    };
    showProblem(problem, [...remedies(problem), ...waysToRetry(problem, retry)]);
  } finally {
    progress.remove();
  }
}

/** Each remedy has a `label`, an `apply` function and perhaps the `code` of the option that it sets. */
export function showProblem({ title, detail, isAdvice = false }, remedies) {
  const button = ({ label, code, apply }) =>
    element("button", { onclick: apply }, label, ...(code ? [element("code", {}, code)] : []));
  byId("problem").hidden = false;
  byId("problem").classList.toggle("advice", isAdvice);
  byId("problem-title").textContent = title;
  byId("problem-detail").textContent = detail;
  byId("remedies").replaceChildren(...remedies.map(button));
  if (!isAdvice) byId("problem").scrollIntoView({ block: "nearest" });
}

export function clearNotices() {
  if (byId("problem").contains(document.activeElement)) byId("title").focus();
  byId("problem").hidden = true;
  byId("saved").replaceChildren();
}

function waysToRetry({ status }, retry) {
  if (status === 401 || (status === 403 && !byId("forget-key").hidden)) {
    return [{ label: status === 401 ? "Enter a key" : "Use another key", apply: async () => (await askForKey()) && retry() }];
  }
  return status === 0 || status >= 500 ? [{ label: "Try again", apply: retry }] : [];
}

function showProgress(label, stop) {
  const step = element("span", {}, label);
  const clock = element("span", { className: "note", ariaHidden: "true" });
  const bar = element("progress", { ariaLabel: label });
  const row = element("div", { className: "task" }, step, clock, element("button", { className: "link", onclick: stop }, "Stop"), bar);
  byId("tasks").append(row);
  let seconds = 0;
  const ticking = setInterval(() => (clock.textContent = `${++seconds} s`), 1000);
  return {
    onUpload(share) {
      const doing = share < 1 ? "Uploading…" : label;
      if (step.textContent !== doing) step.textContent = doing;
      if (share < 1) bar.value = share;
      else bar.removeAttribute("value");
    },
    remove() {
      clearInterval(ticking);
      row.remove();
    },
  };
}
