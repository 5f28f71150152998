// Sends files to be reviewed, and fetches their result.

import { blobOf, call, lines } from "./api.js";
import { isTar, unpacked, zipped } from "./archives.js";
import { folderOf, isOneFile, nameOf } from "./files.js";
import * as options from "./options.js";
import * as skipped from "./skipped.js";
import { $, attempt, counted, Problem, withProgress } from "./status.js";
import * as viewer from "./viewer.js";

const MOST_PIXELS = 1 << 28; // A gibibyte in the browser.
const SUFFIX = /(\.nii|\.tar)?\.[a-z]\w*$/i;

let upload; // The files on the screen, whether they are forced, their series' labels, and their body once it is made.
let [reviewing, downloading] = [new AbortController(), new AbortController()];

export function review(files) {
  upload = { files, name: nameOf(files), force: false, labels: new Map() };
  options.reset();
  viewer.reset();
  return start();
}

function start() {
  for (const stopper of [reviewing, downloading]) stopper.abort();
  reviewing = new AbortController();
  const query = { ...options.chosen(), force: upload.force };
  viewer.clear();
  skipped.clear();
  [$("welcome").hidden, $("incomplete").hidden, $("download").disabled] = [false, true, true];
  $("download").onclick = () => download(query);
  return attempt(() => withProgress((...job) => run(upload, query, ...job), reviewing), start);
}

async function run(own, query, progress, signal) {
  const tally = { files: Infinity, filesDone: 0, promised: 0, slices: 0, pixels: 0 };
  try {
    own.body ??= await bodyOf(own.files, progress, signal);
    progress("Uploading, and measuring the noise");
    const response = await call("POST", "v1/review", query, { body: own.body, signal });
    await show(lines(response), tally, progress, signal);
  } finally {
    if (signal === reviewing.signal) conclude(tally);
  }
}

async function bodyOf(files, progress, signal) {
  if (isOneFile(files)) return files[0].file;
  const tar = files.find(isTar);
  if (tar) throw new Problem(`A tar is read only when it comes alone. Drop ${tar.path} by itself, or unpack it.`);
  progress("Reading the files");
  const members = await unpacked(files);
  return zipped(members, (done) => {
    signal.throwIfAborted();
    progress("Reading the files", done, members.length);
  });
}

/** The service calls a file that comes alone "file". */
const named = (name) => (name === "file" && upload.name) || name;

/** Two series can have one description, so the folder or else the first file tells them apart. */
function labelOf({ name, label }, file) {
  if (label === file) return named(file);
  if (!upload.labels.has(name)) {
    const short = folderOf(file) ? `${label} · ${folderOf(file)}` : label;
    upload.labels.set(name, [...upload.labels.values()].includes(short) ? `${label} · ${file}` : short);
  }
  return upload.labels.get(name);
}

async function show(views, tally, progress, signal) {
  let firstFiles, openedBy, series, lacking;
  for await (const view of views) {
    signal.throwIfAborted();
    if (view.kind === "start") {
      firstFiles = new Map(view.contents.map(({ name, file }) => [name, file]));
      openedBy = new Map(view.contents.map(({ name, file }) => [file, name]));
      tally.files = view.contents.reduce((sum, { files }) => sum + files, 0);
      for (const [name, file] of firstFiles) options.offer(name, upload.labels.get(name) ?? file);
      $("model").textContent = `Model ${view.model}`;
    } else if (view.kind === "skipped") {
      skipped.add(named(view.entry.name), view.entry);
      // A series whose other files can be read is offered again when they come.
      if (!skipped.isForceable(view.entry)) options.withdraw(openedBy.get(view.entry.name));
      tally.filesDone++;
    } else if (view.kind === "series") {
      [series, lacking] = [view, view.slices];
      tally.promised += view.slices;
      const file = firstFiles.get(view.name);
      const label = labelOf(view, file);
      options.offer(view.name, label);
      viewer.addSeries({ ...view, label }, view.slices === 1 && view.name === file ? folderOf(file) : null);
    } else {
      if ((tally.pixels += view.source.rows * view.source.columns * (view.prior ? 1.5 : 1)) > MOST_PIXELS) {
        throw new Problem("The rest is more than a browser can hold. To view it, open fewer series.");
      }
      $("welcome").hidden = true;
      viewer.addSlice({ ...view, name: named(view.name) });
      tally.slices++;
      if (!--lacking) tally.filesDone += series.files;
      progress(`Denoising ${named(series.label)}`, series.slices - lacking, series.slices);
    }
  }
}

/** A stream can end early and look whole, as behind a proxy, so the files are counted. */
function conclude({ files, filesDone, promised, slices }) {
  const whole = filesDone >= files && slices === promised;
  $("incomplete").hidden = whole || files === Infinity;
  $("incomplete").textContent = `This review is incomplete: it ended after ${counted(slices, "slice")}. A download is made anew, from all the files.`;
  $("skipped").open = !slices;
  $("download").disabled = !slices;
  viewer.finish();
}

/** The strength is held while the result is made, so that the file is what the screen shows. */
function download(query) {
  const work = async (progress, signal) => {
    const [strength, { body, name }, shown] = [viewer.strength(), upload, reviewing];
    const percent = Math.round(100 * strength);
    progress(`Making the result at ${percent}%`);
    $("strength").disabled = $("download").disabled = true;
    try {
      const response = await call("POST", "v1/denoise", { ...query, strength }, { body, signal });
      const suffix = response.headers.get("Content-Disposition")?.match(/\.[\w.]+$/)?.[0] ?? "";
      const stem = name ? `${isOneFile(upload.files) ? name.replace(SUFFIX, "") : name}-` : "";
      const href = URL.createObjectURL(await blobOf(response));
      Object.assign(document.createElement("a"), { href, download: `${stem}denoised-${percent}${suffix}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } finally {
      $("strength").disabled = false;
      if (shown === reviewing) $("download").disabled = false;
    }
  };
  return attempt(() => withProgress(work, (downloading = new AbortController())));
}

options.onChange(start);
$("force").onclick = () => {
  upload.force = true;
  start();
};
