// Shows one slice of the series that have arrived.

import { describe, figure, write } from "./captions.js";
import { listen } from "./gestures.js";
import { decoded, draw, layers } from "./pictures.js";
import { Folder, Series } from "./series.js";
import { $ } from "./status.js";

const TITLES = { removed: "Removed", noise: "Noise map", attention: "Attention S", prior: "Prior" };
const panels = document.querySelectorAll("[data-layer]");

let all = new Map(); // Series and folders by name, each with its entry in the list.
let arriving; // The one that is being filled, and the line that opened its series.
let wanted; // The name of the one that the user chose, which shows again when an option changes.
let following = true; // Until the user scrolls, slices show as they arrive, up to the middle one.
let [divider, pan, layer] = [0.5, [0, 0], "denoised"];
let frame = 0;

const number = (id) => $(id).valueAsNumber;
const between = (value, low, high) => Math.min(Math.max(value, low), high);
export const strength = () => number("strength");

/** For other files. */
export function reset() {
  [wanted, following, $("volume").value] = [null, true, 0];
  resetView();
}

export function clear() {
  all = new Map();
  $("series").replaceChildren();
  $("viewer").hidden = true;
}

/** `folder` is the path of the folder to scroll it with, or null for a series of its own. */
export function addSeries(line, folder) {
  const fresh = folder === null ? new Series(line) : new Folder(folder);
  // Two patients' files can carry one SeriesInstanceUID, and must not be mixed.
  while (folder === null && all.has(fresh.name)) fresh.name += "+";
  if (!all.has(fresh.name)) {
    const option = new Option(fresh.title(), fresh.name, false, fresh.name === wanted);
    all.set(fresh.name, { series: fresh, option: $("series").appendChild(option) });
  }
  arriving = { ...all.get(fresh.name), line };
  update();
}

export function addSlice(slice) {
  for (const name of ["source", "denoised", "noise", "attention", "prior"]) slice[name] &&= decoded(slice[name]);
  arriving.series.add({ ...slice, series: arriving.line });
  arriving.option.text = arriving.series.title();
  if ($("viewer").hidden) {
    $("viewer").hidden = false;
    if (!$("options").contains(document.activeElement)) $("stage").focus({ preventScroll: true });
  }
  update();
}

export function finish() {
  for (const { series, option } of all.values()) option.text = series.title(true);
}

function update() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    render();
  });
}

function render() {
  const { series } = all.get($("series").value) ?? {};
  if (!series || !$("stage").clientWidth) return;
  const slice = placed(series);
  const pictures = slice ? layers(slice, strength(), number("window"), number("level")) : {};
  const right = pictures[layer] ? layer : "denoised";

  const view = { zoom: number("zoom"), pan };
  draw($("canvas"), pictures.source, slice, { ...view, to: divider });
  draw($("canvas"), pictures[right], slice, { ...view, from: divider });
  $("handle").style.left = `${100 * divider}%`;
  $("absent").hidden = Boolean(slice);
  describe(slice);
  for (const panel of panels) {
    const name = panel.dataset.layer;
    draw($(name), pictures[name], slice, view);
    panel.disabled = !pictures[name];
    panel.setAttribute("aria-pressed", name === right);
  }
  const percent = `${Math.round(100 * strength())}%`;
  write({
    "right-tag": TITLES[right] ?? `Denoised, ${percent}`,
    "slice-value": `${number("slice") + 1} / ${series.positions}`,
    "volume-value": `${number("volume") + 1} / ${series.volumes}`,
    "strength-value": percent,
    "window-value": slice ? figure(number("window") * slice.unit) : "",
    "level-value": slice ? figure(number("level") * slice.unit) : "",
    "zoom-value": `${number("zoom").toFixed(1)}×`,
  });
}

/** Fits the sliders to the series, and gives the slice that they point at, if it has come. */
function placed(series) {
  [$("slice").max, $("volume").max, $("volumes").hidden] = [series.positions - 1, series.volumes - 1, series.volumes < 2];
  if (following) {
    let position = Math.floor(series.positions / 2);
    while (position && !series.at(position, number("volume"))) position--;
    $("slice").value = position;
  }
  return series.at(number("slice"), number("volume"));
}

function resetView() {
  for (const id of ["window", "level", "zoom"]) $(id).value = $(id).defaultValue;
  [divider, pan, layer] = [0.5, [0, 0], "denoised"];
  update();
}

function set(id, value) {
  $(id).value = value;
  update();
}

listen($("stage"), $("handle"), {
  scroll(by) {
    following = false;
    // A cine of one slice has nothing else to scroll.
    const id = $("slice").max === "0" ? "volume" : "slice";
    set(id, number(id) + by);
  },
  turnVolume: (by) => set("volume", number("volume") + by),
  zoom: (factor) => set("zoom", number("zoom") * factor),
  pan(right, down) {
    pan = [right, down].map((by, axis) => between(pan[axis] + by / number("zoom"), -0.5, 0.5));
    update();
  },
  divide(move) {
    divider = between(move(divider), 0, 1);
    update();
  },
  startWindowing() {
    const [width, level] = [number("window"), number("level")];
    return (right, down) => {
      set("window", width + 2 * right);
      set("level", level + down);
    };
  },
  reset: resetView,
});

$("reset").onclick = resetView;
$("viewer").oninput = ({ target }) => {
  if (target === $("slice")) following = false;
  update();
};
$("series").onchange = () => {
  [wanted, following, $("volume").value] = [$("series").value, true, 0];
  update();
};
for (const panel of panels) {
  panel.onclick = () => {
    layer = layer === panel.dataset.layer ? "denoised" : panel.dataset.layer;
    update();
  };
}
new ResizeObserver(update).observe($("stage"));
