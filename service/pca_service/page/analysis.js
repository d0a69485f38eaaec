// One file, previewed again whenever its columns or options change. Only saving stores anything.

import { Columns } from "./columns.js";
import { ask, byId, download } from "./dom.js";
import { modelLink } from "./models.js";
import { form, formOptions, offerColours, remedyFor, resetForm } from "./options.js";
import { hideReport, markReportStale, showReport } from "./report.js";
import { request, requestJson } from "./service.js";
import { clearNotices, run, showProblem } from "./tasks.js";

// So that a few ticks or keys in a row make one request.
const TICKING_PAUSE_MS = 250;
const TYPING_PAUSE_MS = 700;

export class Analysis {
  #name;
  #columns;
  #view;
  #latest = new AbortController();

  constructor(file) {
    this.file = file;
    this.#name = modelName(file.name);
    resetForm();
    this.#forgetColumns();
    form.oninput = (event) => {
      if ("renames" in event.target.dataset) this.#forgetColumns();
      this.#refresh(event.inputType ? TYPING_PAUSE_MS : 0);
    };
  }

  /** Until `signal` says that the user has gone elsewhere. */
  open(signal) {
    this.#view = signal;
    this.#refresh();
  }

  #forgetColumns() {
    this.#columns = new Columns(() => this.#refresh(TICKING_PAUSE_MS));
    offerColours(this.#columns);
  }

  async #refresh(pause = 0) {
    this.#latest.abort();
    this.#latest = new AbortController();
    const signal = AbortSignal.any([this.#view, this.#latest.signal]);
    clearNotices();
    if (this.#columns.areAllUnticked) {
      hideReport();
      showProblem({ title: "No features yet", detail: "Tick the columns to analyse.", isAdvice: true }, []);
      return;
    }
    markReportStale();
    await new Promise((resolve) => setTimeout(resolve, pause));
    const remedies = (problem) => {
      hideReport();
      return this.#remedies(problem);
    };
    await run("Analysing…", (task) => this.#preview(task), { signal, remedies });
  }

  async #preview(task) {
    const options = [...formOptions(), ...this.#columns.options()];
    const preview = await requestJson("preview", task, { file: this.file, options: [...options, ["model_id", this.#name]] });
    await showReport(preview.report, this.#name, task.signal);
    this.#columns.update(preview);
    offerColours(this.#columns);
    const fit = options.filter(([name]) => name !== "color_by");
    byId("download-scores").onclick = () => this.#downloadScores(fit, preview.n_components);
    byId("save").onclick = () => this.#save(fit);
    const doubt = preview.warnings.find(({ code }) => code === "samples_in_columns");
    if (doubt) {
      const advice = { title: "Is the table the other way round?", detail: doubt.detail, isAdvice: true };
      showProblem(advice, [remedyFor({ option: "transpose", value: true })]);
    }
  }

  #remedies({ type, status, column, suggestions = [] }) {
    const remedies = suggestions.filter(({ option }) => option in form.elements).map(remedyFor);
    // A problem gives only the start of a very long name.
    if (type === "/problems/invalid-cell" && column !== undefined && !column.endsWith("...")) {
      const apply = () => this.#columns.choose([column], false);
      remedies.push({ label: "Leave the column out", code: column && `exclude=${column}`, apply });
    }
    const wasNeverRead = [400, 422].includes(status) && !this.#columns.names.length;
    if (wasNeverRead && !remedies.length) byId("reading").open = true;
    return remedies;
  }

  #downloadScores(fit, k) {
    const options = [...fit.filter(([name]) => name !== "n_components"), ["n_components", k]];
    return run("Scoring the rows…", async (task) => {
      download(await request("preview", task, { file: this.file, options, accept: "text/csv" }), `${this.#name}-scores.csv`);
    });
  }

  async #save(fit, name = this.#name) {
    byId("model-id").value = name;
    if (!(await ask(byId("save-dialog")))) return;
    const id = byId("model-id").value;
    const save = async (task) => {
      await request("fit", task, { file: this.file, options: [...fit, ["model_id", id]] });
      byId("saved").replaceChildren("Saved as ", modelLink(id), ".");
    };
    const rename = { label: "Choose another name", apply: () => this.#save(fit, id) };
    clearNotices();
    await run("Saving…", save, { remedies: ({ type }) => (type === "/problems/name-taken" ? [rename] : []) });
  }
}

/** As near to the file's name as a model's id can be. */
function modelName(fileName) {
  const stem = fileName.replace(/(\.\w+)?(\.gz)?$/, "").normalize("NFD").replace(/\p{Mark}/gu, "");
  return stem.replace(/[^\w.-]+/g, "-").replace(/^[_.-]+|-+$/g, "").slice(0, 128) || "table";
}
