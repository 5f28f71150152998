// The list of files that were not denoised, by reason.

import { $, counted, element } from "./status.js";

const FORCEABLE = ["lossy", "vendor_denoised"];
const lists = new Map();
let count = 0;

export function clear() {
  lists.clear();
  count = 0;
  $("skipped-list").replaceChildren();
  $("skipped").hidden = $("force").hidden = true;
}

export function add(name, { code, detail }) {
  if (!lists.has(detail)) {
    lists.set(detail, $("skipped-list").appendChild(element("li", detail)).appendChild(element("ul", "")));
  }
  lists.get(detail).append(element("li", name));
  $("skipped-count").textContent = `${counted(++count, "file")} not denoised`;
  if (FORCEABLE.includes(code)) $("force").hidden = false;
  $("skipped").hidden = false;
}
