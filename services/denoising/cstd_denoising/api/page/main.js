// Switches between the two pages, and hands files to the one that shows.

import { call } from "./api.js";
import { dropped, picked } from "./files.js";
import * as library from "./library.js";
import { review } from "./review.js";
import { $, attempt } from "./status.js";

const inLibrary = () => location.hash === "#library";
const take = (files) => (inLibrary() ? library.add(files) : review(files));

function route() {
  for (const [name, shown] of [["review", !inLibrary()], ["library", inLibrary()]]) {
    $(`${name}-page`).hidden = !shown;
    $(`to-${name}`).setAttribute("aria-current", shown && "page");
  }
  // Either call asks for the key now, and not after an upload.
  attempt(inLibrary() ? library.list : () => call("GET", "metrics"));
}

for (const button of document.querySelectorAll("[data-pick]")) {
  button.onclick = () => $(button.dataset.pick).click();
}
for (const input of [$("files"), $("folder")]) {
  input.onchange = () => {
    take(picked(input));
    input.value = "";
  };
}
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") attempt(async () => take(await dropped(event.dataTransfer)));
};
addEventListener("hashchange", route);
route();
