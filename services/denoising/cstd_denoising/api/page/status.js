// Progress, errors, news and questions.

export const $ = (id) => document.getElementById(id);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
export const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** An error whose message is written for the user. */
export class Problem extends Error {}

export const tell = (text) => $("news").append(element("p", text));

/** For what the user asks for. What was said about earlier actions goes. */
export function attempt(work, again = () => attempt(work)) {
  for (const id of ["errors", "news"]) $(id).replaceChildren();
  return reporting(work, again);
}

/** Shows what `work` throws, with a button that runs it again. */
export async function reporting(work, again = () => attempt(work)) {
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    const row = fromTemplate("error-row");
    [row.children[0].textContent, row.children[1].onclick] = [explained(error), again];
    if (![...$("errors").children].some((other) => other.isEqualNode(row))) $("errors").append(row);
  }
}

function explained(error) {
  if (error instanceof Problem) return error.message;
  if (["NotReadableError", "NotFoundError"].includes(error.name)) {
    return "A file cannot be read. If it has been moved or changed, choose it again.";
  }
  console.error(error);
  return "The page met a fault of its own. The browser's console has the details.";
}

/** Long work, with a row of its own that shows its progress until `stopper` or the user stops it. */
export async function withProgress(work, stopper = new AbortController()) {
  const row = fromTemplate("progress-row");
  const [label, bar, button] = row.children;
  button.onclick = () => {
    [button.disabled, button.textContent] = [true, "Stopping…"];
    stopper.abort();
  };
  const progress = (text, done, total) => {
    label.textContent = text;
    if (total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
  };
  $("progress").append(row);
  try {
    return await work(progress, stopper.signal);
  } finally {
    row.remove();
  }
}

export function agreed(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
