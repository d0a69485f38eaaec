// The service's key. It is asked for when a request is refused, and kept for this tab unless the user wants more.

import { ask, byId } from "./dom.js";

// Several services may share a host, each under its own path.
const SLOT = `pca-service key ${location.pathname}`;

export const currentKey = () => sessionStorage.getItem(SLOT) ?? localStorage.getItem(SLOT);

/** Whether one was given. */
export async function askForKey({ wasRefused = false } = {}) {
  byId("key-refused").hidden = !wasRefused;
  byId("key").value = "";
  if (!(await ask(byId("key-dialog")))) return false;
  forget();
  (byId("keep-key").checked ? localStorage : sessionStorage).setItem(SLOT, byId("key").value.trim());
  byId("forget-key").hidden = false;
  return true;
}

function forget() {
  sessionStorage.removeItem(SLOT);
  localStorage.removeItem(SLOT);
}

byId("forget-key").hidden = !currentKey();
byId("forget-key").onclick = () => {
  forget();
  location.reload();
};
