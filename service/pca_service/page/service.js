// Requests to the service. Paths are relative, so the page works under any root path.

import { askForKey, currentKey } from "./key.js";

/** Has the members of the service's problem document. */
export class Problem extends Error {
  constructor(members) {
    super(members.detail);
    Object.assign(this, members);
  }
}

/** The reply as a Blob. With a `file`, it is a POST, and `options` are its [name, value] pairs. */
export async function request(path, task, { file, options, accept = "*/*" } = {}) {
  const headers = { Accept: accept };
  const body = file && form(file, options);
  for (;;) {
    const key = currentKey();
    // A header's characters stand for bytes.
    if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
    const reply = await send(path, headers, body, task);
    if (reply.status >= 200 && reply.status < 300) return reply.response;
    if (reply.status !== 401 || !(await askForKey({ wasRefused: Boolean(key) }))) throw await problemOf(reply);
  }
}

export const requestJson = async (...sent) => JSON.parse(await (await request(...sent)).text());

/** FormData would rewrite the line breaks in a column's name. */
function form(file, options) {
  const boundary = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const part = ([name, value]) => [`--${boundary}\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n`, value, "\r\n"];
  const parts = [...options, ["file", file]].flatMap(part);
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` });
}

/** Unlike fetch, XMLHttpRequest tells how far an upload has come. */
function send(path, headers, body, { signal, onUpload }) {
  signal.throwIfAborted();
  const xhr = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  xhr.open(body ? "POST" : "GET", path);
  for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
  xhr.upload.onprogress = ({ loaded, total }) => onUpload(loaded / total);
  signal.addEventListener("abort", () => xhr.abort());
  return new Promise((resolve, reject) => {
    xhr.onloadend = () => (signal.aborted ? reject(signal.reason) : resolve(xhr));
    xhr.send(body);
  });
}

async function problemOf(reply) {
  const { status } = reply;
  if (reply.getResponseHeader("Content-Type") === "application/problem+json") {
    return new Problem(JSON.parse(await reply.response.text()));
  }
  const detail = status
    ? `Something between this page and the service, such as a proxy, answered with status ${status}.`
    : "The service could not be reached. If it is running, the file may have changed since you chose it: choose it again.";
  return new Problem({ title: "No answer", status, detail });
}
