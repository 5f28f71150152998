// Browses the reference library, adds to it and removes from it.

import { call, showReference } from "./api.js";
import { asBody } from "./files.js";
import { $, agreed, attempt, counted, job, progress } from "./status.js";

const PAGE = 48;
let offset = 0;

const subject = () => $("subject").value.trim();

export async function list() {
  const { total, references } = await (await call("GET", "v1/references", { offset, limit: PAGE })).json();
  if (offset && offset >= total) {
    offset = PAGE * Math.max(Math.ceil(total / PAGE) - 1, 0);
    return list();
  }
  $("library-count").textContent = total ? counted(total, "reference") : "Library";
  $("library-empty").hidden = total > 0;
  $("references").replaceChildren(...references.map(card));
  $("pager").hidden = total <= PAGE;
  $("page-range").textContent = `${offset + 1} to ${offset + references.length}`;
  [$("earlier").disabled, $("later").disabled] = [!offset, offset + PAGE >= total];
}

function card({ id, subject, rows, columns, added }) {
  const item = $("reference-card").content.cloneNode(true);
  const [image, facts, button] = item.querySelectorAll("img, span, button");
  showReference(image, id).catch(() => (image.alt = "No picture"));
  image.title = id;
  facts.textContent = `Subject ${subject.slice(0, 8)}\n${rows}×${columns}, ${added.slice(0, 10)}`;
  button.setAttribute("aria-label", `Remove reference ${id}`);
  button.onclick = () => remove(`Remove reference ${id}?`, `v1/references/${id}`);
  return item;
}

export function add(files) {
  return job(async (signal) => {
    $("library-news").textContent = "";
    const body = await asBody(files, (n, all) => progress("Reading the files", n, all), signal);
    progress("Adding to the library");
    const query = subject() ? { subject: subject() } : {};
    const answer = await (await call("POST", "v1/references", query, { body, signal })).json();
    const known = answer.ids.length - answer.new;
    const news = [
      `${counted(answer.new, "slice")} added`,
      ...(known ? [`${known} already there`] : []),
      ...Object.entries(answer.left_out).map(([why, count]) => `${count} left out: ${why.replaceAll("_", " ")}`),
    ];
    await list();
    $("library-news").textContent = `${news.join("; ")}.`;
  });
}

async function remove(question, path, query) {
  $("confirm-text").textContent = question;
  if (!(await agreed($("confirm-dialog")))) return;
  await attempt(async () => {
    const { removed } = await (await call("DELETE", path, query)).json();
    await list();
    $("library-news").textContent = `${counted(removed, "reference")} removed.`;
    ($("references").querySelector("button") ?? $("subject")).focus();
  });
}

function turn(by) {
  offset += by;
  attempt(list);
}

$("earlier").onclick = () => turn(-PAGE);
$("later").onclick = () => turn(PAGE);
$("subject").oninput = () => ($("remove-subject").disabled = !subject());
$("remove-subject").onclick = () => remove(`Remove every reference of ${subject()}?`, "v1/references", { subject: subject() });
