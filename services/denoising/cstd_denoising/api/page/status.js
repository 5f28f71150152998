// Progress, errors and questions.

export const $ = (id) => document.getElementById(id);

let running = new AbortController();

export function progress(text, done, total) {
  $("progress").hidden = false;
  $("progress-text").textContent = text;
  if (total) Object.assign($("progress-bar"), { max: total, value: done });
  else $("progress-bar").removeAttribute("value");
}

/** Shows what `work` throws, with a button that runs it again. */
export async function attempt(work, again = () => attempt(work)) {
  $("error").hidden = true;
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    $("error-text").textContent = error.message;
    $("retry").onclick = again;
    $("error").hidden = false;
  }
}

/** Long work, which can be stopped. It takes the place of any that is running. */
export async function job(work) {
  running.abort();
  const own = (running = new AbortController());
  $("cancel").onclick = () => own.abort();
  await attempt(() => work(own.signal), () => job(work));
  if (running === own) $("progress").hidden = true;
}

export function agreed(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
