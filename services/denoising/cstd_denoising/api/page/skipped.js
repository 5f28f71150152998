// The list of files that were not denoised, by reason.

import { $, counted, element } from "./status.js";

const lists = new Map();
let [count, forceable] = [0, 0];

/** One code can be a header's statement or a guess from the values, and only the detail says which. */
export const isForceable = ({ detail }) => detail.includes("`force` overrides");

export function clear() {
  lists.clear();
  [count, forceable] = [0, 0];
  $("skipped-list").replaceChildren();
  $("skipped").hidden = $("force").hidden = true;
}

export function add(name, entry) {
  const { code, detail } = entry;
  if (code === "sidecar") return; // It was read with its image.
  if (!lists.has(detail)) {
    lists.set(detail, $("skipped-list").appendChild(element("li", detail)).appendChild(element("ul", "")));
  }
  lists.get(detail).append(element("li", name));
  $("skipped-count").textContent = `${counted(++count, "file")} not denoised`;
  if (isForceable(entry)) {
    $("force").textContent = `Force: denoise ${counted(++forceable, "file")} anyway`;
    $("force").hidden = false;
  }
  $("skipped").hidden = false;
}
