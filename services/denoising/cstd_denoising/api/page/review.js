// Sends files to be reviewed, and fetches their result.

import { call, lines } from "./api.js";
import { asBody, isOneFile } from "./files.js";
import { $, counted, job, progress } from "./status.js";
import * as viewer from "./viewer.js";

const MOST_PIXELS = 1 << 28; // A gibibyte in the browser.
const FORCEABLE = ["lossy", "vendor_denoised"];

export function review(files, force = false) {
  return job(async (signal) => {
    viewer.clear();
    $("welcome").hidden = false;
    $("skipped").hidden = $("download").disabled = true;
    const body = await asBody(files, (n, all) => progress("Reading the files", n, all), signal);
    const name = isOneFile(files) ? files[0].path : null;
    $("force").onclick = () => review(files, true);
    $("download").onclick = () => download(body, name, force);
    progress("Uploading, and measuring the noise");
    try {
      await show(lines(await call("POST", "v1/review", { force }, { body, signal })), name);
    } finally {
      $("download").disabled = false;
    }
  });
}

async function show(views, onlyName) {
  const named = (name) => (name === "file" && onlyName) || name;
  const skipped = new Map();
  let [series, allSeries, slices, allSlices, pixels] = [0, 0, 0, 0, 0];
  for await (const view of views) {
    if (view.kind === "start") {
      allSeries = view.series;
      $("model").textContent = `Model ${view.model}`;
    } else if (view.kind === "skipped") {
      const { detail, code, name } = view.entry;
      if (!skipped.has(detail)) skipped.set(detail, { code, name: named(name), count: 0 });
      skipped.get(detail).count++;
      listSkipped(skipped);
    } else if (view.kind === "series") {
      [series, slices, allSlices] = [series + 1, 0, view.slices];
      viewer.addSeries({ ...view, label: named(view.label) });
    } else {
      if ((pixels += view.source.rows * view.source.columns) > MOST_PIXELS) {
        throw new Error("The rest is more than a browser can hold. The download has all of it; to view it, open fewer series.");
      }
      $("welcome").hidden = true;
      viewer.addSlice({ ...view, name: named(view.name) });
      const which = allSeries > 1 ? `series ${series}, ` : "";
      progress(`Denoising ${which}slice ${++slices} of ${allSlices}`, slices, allSlices);
    }
  }
  $("skipped").open = !pixels;
  if (!pixels) $("skipped-count").textContent += ". Choose magnitude MR images instead.";
}

function listSkipped(skipped) {
  const items = [...skipped].map(([detail, { name, count }]) => {
    const which = count > 1 ? `${name} and ${count - 1} more` : name;
    return Object.assign(document.createElement("li"), { textContent: `${which}: ${detail}` });
  });
  const reasons = [...skipped.values()];
  const total = reasons.reduce((sum, { count }) => sum + count, 0);
  $("skipped-list").replaceChildren(...items);
  $("skipped-count").textContent = `${counted(total, "file")} not denoised`;
  $("force").hidden = !reasons.some(({ code }) => FORCEABLE.includes(code));
  $("skipped").hidden = false;
}

function download(body, name, force) {
  return job(async (signal) => {
    progress("Making the result at this strength");
    const response = await call("POST", "v1/denoise", { strength: viewer.strength(), force }, { body, signal });
    const usual = response.headers.get("Content-Disposition")?.split("=")[1] ?? "denoised";
    const href = URL.createObjectURL(await response.blob());
    const stem = name ? `${name.split(".")[0]}-` : "";
    Object.assign(document.createElement("a"), { href, download: stem + usual }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
