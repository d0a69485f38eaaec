// Which view is shown follows the address: the start, `#file` or `#model=ID`.

import { Analysis } from "./analysis.js";
import { byId } from "./dom.js";
import { listModels, openModel } from "./models.js";
import { frameDocument, hideReport } from "./report.js";
import { clearNotices } from "./tasks.js";

let analysis = null;
let view = new AbortController();

function showView() {
  view.abort();
  view = new AbortController();
  const address = new URLSearchParams(location.hash.slice(1));
  const model = address.get("model");
  const title = model || (address.has("file") && analysis?.file.name);
  clearNotices();
  hideReport();
  document.body.classList.toggle("of-model", Boolean(model));
  document.title = title ? `${title} · pca-service` : "pca-service";
  byId("title").textContent = title || "";
  byId("start").hidden = Boolean(title);
  byId("title-bar").hidden = byId("work").hidden = !title;
  byId("title").focus();
  if (model) openModel(model, view.signal);
  else if (title) analysis.open(view.signal);
  else listModels(view.signal);
}

function analyse(file) {
  if (!file) return;
  analysis = new Analysis(file);
  if (location.hash !== "#file") history.pushState(null, "", "#file");
  showView();
}

byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  analyse(target.files[0]);
  target.value = ""; // or choosing the same file again would do nothing
};

// A cover takes the drop, since the report's frame would keep it to itself.
const cover = byId("drop-anywhere");
const raiseCover = ({ dataTransfer }) => (cover.hidden = !dataTransfer.types.includes("Files"));
addEventListener("dragenter", raiseCover);
frameDocument.then((inner) => inner.addEventListener("dragenter", raiseCover));
cover.ondragleave = cover.onclick = () => (cover.hidden = true);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  cover.hidden = true;
  analyse(event.dataTransfer.files[0]);
});

addEventListener("hashchange", showView);
showView();
