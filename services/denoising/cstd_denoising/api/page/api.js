// The service's public API.

import { $, agreed, Problem } from "./status.js";

const STORED_KEY = "cstd-api-key";
const UNREACHABLE = "The service does not answer. Check that it is running, then try again.";
const NO_KEY = "This service needs its API key. Try again to enter it.";

let asking = null; // Calls that are refused together share one question.

async function askForKey(refused) {
  $("key-advice").textContent = refused
    ? "That key was refused. Check it against CSTD_API_KEY."
    : "It is the CSTD_API_KEY that the service was started with. It is kept until this tab closes.";
  const given = await agreed($("key-dialog"));
  if (given) sessionStorage.setItem(STORED_KEY, $("key").value.trim());
  [$("key").value, asking] = ["", null];
  return given;
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Problem(UNREACHABLE);
}

export async function call(method, path, query = {}, { body, signal } = {}) {
  const key = sessionStorage.getItem(STORED_KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const address = `${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { method, headers, body, signal }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) {
    const renewed = key !== sessionStorage.getItem(STORED_KEY) || (await (asking ??= askForKey(key)));
    if (renewed) return call(method, path, query, { body, signal });
    throw new Problem(NO_KEY);
  }
  const problem = await response.json().catch(() => ({}));
  throw new Problem(problem.detail ?? `The service answered with status ${response.status}.`);
}

export const json = async (...request) => (await call(...request)).json().catch(unreachable);
export const blobOf = (response) => response.blob().catch(unreachable);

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
  const picture = await blobOf(await call("GET", `v1/references/${id}/image`));
  if (image.dataset.id !== id) return;
  const address = (image.src = URL.createObjectURL(picture));
  await image.decode().catch(() => {});
  URL.revokeObjectURL(address);
}
