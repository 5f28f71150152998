// Shows one slice of the series that have arrived, and takes the mouse and the keyboard.

import { showReference } from "./api.js";
import { decoded, draw, layers } from "./pictures.js";
import { $, counted } from "./status.js";

const TITLES = { removed: "Removed", noise: "Noise map", attention: "Attention S" };
const NO_REFERENCE = {
  empty: "The library has no other subject. Add clean scans under Library.",
  unavailable: "The retrieval service did not answer, so none was used.",
  used: "This reference cannot be fetched; it may have been removed.",
};
const DREW_ON = { neighbours: "Adjacent slices", guide: "A guide" };
const panels = document.querySelectorAll("[data-layer]");

let series = [];
let following = true; // Until the user scrolls, slices show as they arrive, up to the middle one.
let [divider, pan, layer] = [0.5, [0, 0], "denoised"];
let frame = 0;

const number = (id) => $(id).valueAsNumber;
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const between = (value, low, high) => Math.min(Math.max(value, low), high);
export const strength = () => number("strength");

export function clear() {
  [series, following] = [[], true];
  $("series").replaceChildren();
  $("viewer").hidden = true;
  reset();
}

export function addSeries(line) {
  series.push({ ...line, count: line.slices, slices: [] });
  $("series").add(new Option(`${line.label} (${counted(line.slices, "slice")})`));
}

export function addSlice(line) {
  for (const name of ["source", "denoised", "noise", "attention"]) line[name] &&= decoded(line[name]);
  series.at(-1).slices.push(line);
  if ($("viewer").hidden) {
    $("viewer").hidden = false;
    $("stage").focus();
  }
  update();
}

function update() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    render();
  });
}

function render() {
  const shown = series[$("series").selectedIndex];
  if (!shown?.slices.length || !$("stage").clientWidth) return;
  $("slice").max = shown.slices.length - 1;
  if (following) $("slice").value = Math.floor(shown.count / 2);
  const slice = shown.slices[number("slice")];
  const pictures = layers(slice, strength(), number("window"), number("level"));
  if (!pictures[layer]) layer = "denoised";

  const view = { zoom: number("zoom"), pan };
  draw($("canvas"), pictures.source, slice, { ...view, to: divider });
  draw($("canvas"), pictures[layer], slice, { ...view, from: divider });
  $("handle").style.left = `${100 * divider}%`;
  for (const panel of panels) {
    const name = panel.dataset.layer;
    draw($(name), pictures[name], slice, view);
    panel.disabled = !pictures[name];
    panel.setAttribute("aria-pressed", name === layer);
  }
  describe(shown, slice);
}

function describe(shown, slice) {
  const percent = `${Math.round(100 * strength())}%`;
  const [reference] = slice.references;
  const sources = [...slice.drew_on.map((kind) => DREW_ON[kind]), ...(reference ? ["A reference"] : [])];
  const texts = {
    "right-tag": TITLES[layer] ?? `Denoised, ${percent}`,
    "file-name": slice.name,
    "slice-value": `${number("slice") + 1} / ${shown.count}`,
    "strength-value": percent,
    "window-value": figure(number("window") * slice.unit),
    "level-value": figure(number("level") * slice.unit),
    "zoom-value": `${number("zoom").toFixed(1)}×`,
    before: figure(slice.sigma_before),
    after: figure(slice.sigma_after),
    "drew-on": sources.join("\n") || "This slice alone",
    "noise-top": figure(2 * slice.sigma_before),
    "no-reference": reference ? "" : NO_REFERENCE[shown.retrieval],
  };
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text;
  $("reference").hidden = !reference;
  if (reference) {
    showReference($("reference"), reference).catch(() => {
      Object.assign($("reference"), { hidden: true }).dataset.id = "";
      $("no-reference").textContent = NO_REFERENCE.used;
    });
  }
}

function reset() {
  for (const id of ["window", "level", "zoom"]) $(id).value = $(id).defaultValue;
  [divider, pan, layer] = [0.5, [0, 0], "denoised"];
  update();
}

function nudge(id, by) {
  if (id === "slice") following = false;
  $(id).valueAsNumber += by;
  update();
}

function shift(right, down) {
  pan = [right, down].map((by, axis) => between(pan[axis] + by / number("zoom"), -0.5, 0.5));
  update();
}

function divide(at) {
  divider = between(at, 0, 1);
  update();
}

const KEYS = {
  ArrowUp: (panning) => (panning ? shift(0, 0.1) : nudge("slice", -1)),
  ArrowDown: (panning) => (panning ? shift(0, -0.1) : nudge("slice", 1)),
  ArrowLeft: (panning) => (panning ? shift(0.1, 0) : divide(divider - 0.05)),
  ArrowRight: (panning) => (panning ? shift(-0.1, 0) : divide(divider + 0.05)),
  PageUp: () => nudge("slice", -10),
  PageDown: () => nudge("slice", 10),
  "+": () => nudge("zoom", 0.5),
  "=": () => nudge("zoom", 0.5),
  "-": () => nudge("zoom", -0.5),
  0: reset,
};

$("stage").onkeydown = (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key](event.shiftKey);
};

$("stage").addEventListener("wheel", (event) => {
  event.preventDefault();
  const step = Math.sign(event.deltaY);
  if (event.ctrlKey) nudge("zoom", -0.3 * step);
  else nudge("slice", step);
});

$("stage").onpointerdown = (start) => {
  const box = $("stage").getBoundingClientRect();
  const [width, level] = [number("window"), number("level")];
  let last = start;
  $("stage").setPointerCapture(start.pointerId);
  $("stage").onpointermove = (event) => {
    const moved = (since) => [(event.x - since.x) / box.width, (event.y - since.y) / box.height];
    if (start.target === $("handle")) divide((event.x - box.left) / box.width);
    else if (start.shiftKey || start.button === 1) shift(...moved(last));
    else {
      const [right, down] = moved(start);
      [$("window").value, $("level").value] = [width + 2 * right, level + down];
      update();
    }
    last = event;
  };
};
$("stage").onlostpointercapture = () => ($("stage").onpointermove = null);
$("stage").ondblclick = $("reset").onclick = reset;

$("viewer").oninput = ({ target }) => {
  if (target === $("slice") || target === $("series")) following = target === $("series");
  update();
};
for (const panel of panels) {
  panel.onclick = () => {
    layer = layer === panel.dataset.layer ? "denoised" : panel.dataset.layer;
    update();
  };
}
new ResizeObserver(update).observe($("stage"));
