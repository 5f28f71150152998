// Switches between the two pages, and hands files to the one that shows.

import { add } from "./adding.js";
import { call } from "./api.js";
import { dropped, picked } from "./files.js";
import { list } from "./library.js";
import { review } from "./review.js";
import { $, attempt, reporting } from "./status.js";

const inLibrary = () => location.hash === "#library";
const take = (files) => (inLibrary() ? add(files) : review(files));

function route() {
  for (const [name, shown] of [["review", !inLibrary()], ["library", inLibrary()]]) {
    $(`${name}-page`).hidden = !shown;
    $(`to-${name}`).setAttribute("aria-current", shown && "page");
  }
  $("errors").replaceChildren();
  // Either call asks for the key now, and not after an upload.
  reporting(inLibrary() ? list : () => call("GET", "metrics"));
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
// Another tab or program may have changed the library meanwhile.
document.addEventListener("visibilitychange", () => !document.hidden && inLibrary() && reporting(list));
addEventListener("hashchange", route);
route();
