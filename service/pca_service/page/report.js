// The report, in a frame that runs no script and is as tall as what it shows.

import { byId, download } from "./dom.js";

const frame = byId("frame");
frame.src = "page/frame.html";
export const frameDocument = new Promise((resolve) => (frame.onload = () => resolve(frame.contentDocument)));

frameDocument.then(({ documentElement: root }) => {
  const fit = () => (frame.height = Math.ceil(root.getBoundingClientRect().height));
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(root);
});

export async function showReport(html, name, signal) {
  const { documentElement: root } = await frameDocument;
  signal.throwIfAborted();
  root.className = "framed";
  root.innerHTML = html;
  byId("download-report").onclick = () => download(new Blob([html], { type: "text/html" }), `${name}-report.html`);
  setState("shown");
}

export const hideReport = () => setState("hidden");
export const markReportStale = () => setState("stale");

/** Nothing can be saved or downloaded from a report that no longer matches the options beside it. */
function setState(state) {
  byId("report").ariaBusy = state === "stale";
  for (const button of byId("actions").children) button.disabled = state === "stale";
  if (state !== "stale") byId("report").hidden = byId("actions").hidden = state === "hidden";
}
