// The form with a review's options.

import { $ } from "./status.js";

const lists = [...$("options").querySelectorAll("optgroup")];
const offered = new Map(); // For a series' name, its entries in those lists.

/** A prior or a subject must never pass from one patient's files to the next. */
export function reset() {
  for (const list of lists) list.replaceChildren();
  offered.clear();
  showLists();
  $("options").reset();
  $("options").hidden = false;
}

export function chosen() {
  const fields = Object.fromEntries(new FormData($("options")));
  fields.subject = fields.subject.trim();
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
}

/** Lets the series be chosen as the prior or the guide, if there is another for it to help. */
export function offer(name, label) {
  if (!offered.has(name)) offered.set(name, lists.map((list) => list.appendChild(new Option("", name))));
  for (const option of offered.get(name)) option.text = label;
  showLists();
}

export function withdraw(name) {
  for (const option of offered.get(name) ?? []) option.remove();
  offered.delete(name);
  showLists();
}

function showLists() {
  for (const list of lists) list.hidden = list.disabled = offered.size < 2;
}

export function onChange(work) {
  $("options").onchange = work;
  $("options").onsubmit = (event) => event.preventDefault();
}
