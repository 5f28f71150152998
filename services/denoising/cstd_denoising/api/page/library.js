// Lists the library by subject, and removes from it.

import { json, showReference } from "./api.js";
import { Pager } from "./pager.js";
import { $, agreed, attempt, counted, fromTemplate, tell } from "./status.js";

const TYPING_PAUSE = 200; // Milliseconds.
const subjects = new Pager($("subject-pager"), "v1/references/subjects", 20, showSubjects);
const references = new Pager($("reference-pager"), "v1/references", 48, showReferences);

let chosen; // The subject whose references show.
let typing;

export function list() {
  const subject = $("filter").value.trim();
  return subjects.load(subject ? { subject } : {});
}

function showSubjects(page, { subject: filter }) {
  const empty = !filter && !page.total;
  const totals = `${counted(page.references, "reference")} of ${counted(page.total, "subject")}`;
  $("library-count").textContent = empty ? "Library" : `${filter ? "Found: " : ""}${totals}`;
  [$("library-empty").hidden, $("catalogue").hidden, $("no-subjects").hidden] = [!empty, empty, page.total > 0];
  $("subjects").replaceChildren(...page.subjects.map(row));
  return choose(page.subjects.find(({ subject }) => subject === chosen?.subject) ?? page.subjects[0]);
}

function row(subject) {
  const item = fromTemplate("subject-row");
  const [label, button] = item.querySelectorAll("button");
  label.textContent = label.value = subject.label;
  label.onclick = async () => {
    await attempt(() => choose(subject));
    // On a narrow screen the pictures are below the list.
    $("references").firstElementChild?.scrollIntoView({ block: "nearest" });
  };
  item.cells[1].textContent = subject.references.toLocaleString("en");
  item.cells[2].textContent = subject.added.slice(0, 10);
  button.setAttribute("aria-label", `Remove subject ${subject.label}`);
  const question = `Remove subject ${subject.label} and its ${counted(subject.references, "reference")}?`;
  button.onclick = () => remove(question, "v1/references", { subject: subject.subject });
  return item;
}

function choose(subject) {
  if (subject?.subject !== chosen?.subject) {
    $("references").replaceChildren();
    $("reference-pager").hidden = true;
  }
  chosen = subject;
  for (const label of $("subjects").querySelectorAll(".label")) {
    label.setAttribute("aria-pressed", label.value === subject?.label);
  }
  $("chosen-subject").textContent = subject ? `Subject ${subject.label}` : "";
  return subject && references.load({ subject: subject.subject });
}

function showReferences(page, { subject }) {
  if (subject !== chosen?.subject) return;
  const shown = new Map([...$("references").children].map((item) => [item.dataset.id, item]));
  $("references").replaceChildren(...page.references.map((one) => shown.get(one.id) ?? card(one)));
}

function card({ id, rows, columns, added }) {
  const item = fromTemplate("reference-card");
  const [image, facts, button] = item.querySelectorAll("img, span, button");
  showReference(image, id).catch(() => (image.alt = "No picture"));
  item.dataset.id = image.title = id;
  facts.textContent = `Subject ${chosen.label}\n${rows}×${columns}, ${added.slice(0, 10)}`;
  button.setAttribute("aria-label", `Remove reference ${id}`);
  button.onclick = () => remove(`Remove reference ${id}?`, `v1/references/${id}`);
  return item;
}

async function remove(question, path, query) {
  $("confirm-text").textContent = question;
  if (!(await agreed($("confirm-dialog")))) return;
  await attempt(async () => {
    // It fails if another tab was first, and then the list is out of date too.
    const { removed } = await json("DELETE", path, query).finally(list);
    tell(`${counted(removed, "reference")} removed.`);
    ((query ? null : $("references").querySelector("button")) ?? $("filter")).focus();
  });
}

$("filter").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => attempt(list), TYPING_PAUSE);
};
