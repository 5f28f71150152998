// The service's public API.

import { $, agreed } from "./status.js";

const UNREACHABLE = "The service does not answer. Check that it is running, then try again.";
const ADVICE = {
  unauthorized: "This service needs its API key. Try again to enter it.",
  no_subject: "The file has no PatientID and no folder. Type a name under Subject, then try again.",
};

async function askForKey() {
  $("key-advice").textContent = sessionStorage.key
    ? "That key was refused. Check it against CSTD_API_KEY."
    : "It is the CSTD_API_KEY that the service was started with. It is kept until this tab closes.";
  if (!(await agreed($("key-dialog")))) return false;
  sessionStorage.key = $("key").value.trim();
  $("key").value = "";
  return true;
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
}

export async function call(method, path, query = {}, { body, signal } = {}) {
  const headers = sessionStorage.key ? { Authorization: `Bearer ${sessionStorage.key}` } : {};
  const address = `${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { method, headers, body, signal }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401 && (await askForKey())) return call(method, path, query, { body, signal });
  const problem = await response.json().catch(() => ({}));
  throw new Error(ADVICE[problem.code] ?? problem.detail ?? `The service answered ${response.status}.`);
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (;;) {
      const { done, value } = await reader.read().catch(unreachable);
      if (done) return;
      const parts = value.split("\n");
      parts[0] = rest + parts[0];
      rest = parts.pop();
      for (const part of parts) yield JSON.parse(part);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** An image element cannot send the key, so the picture is fetched for it. */
export async function showReference(image, id) {
  if (image.dataset.id === id) return;
  image.dataset.id = id;
  image.removeAttribute("src");
  const picture = await (await call("GET", `v1/references/${id}/image`)).blob();
  if (image.dataset.id !== id) return;
  const address = (image.src = URL.createObjectURL(picture));
  await image.decode().catch(() => {});
  URL.revokeObjectURL(address);
}
