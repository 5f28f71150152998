// The words and figures around a slice.

import { showReference } from "./api.js";
import { $ } from "./status.js";

const NO_REFERENCE = {
  empty: "The library has no other subject. Add clean scans under Library.",
  unavailable: "The retrieval service did not answer, so none was used.",
  off: "None was looked for.",
  used: "None was used for this slice.",
};
const NO_MATCH = "Nothing matched, so no texture was borrowed. That is usual for another subject's slice.";
const DREW_ON = { neighbours: "Adjacent slices", guide: "A guide", prior: "A prior exam", volumes: "Other volumes" };
const PRIOR = {
  used: "The prior was used.",
  not_found: "No prior was found for this subject, so the series went without.",
  not_matched: "The prior does not match this series, so it was not used.",
};
const TAKEN_FOR = {
  diffusion: "Taken for a diffusion series.",
  time: "Taken for a time series.",
  none: "Denoised volume by volume.",
};

export const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

export function write(texts) {
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text;
}

/** Without a slice, nothing of the last one stays. */
export function describe(slice) {
  const texts = Object.entries(CAPTIONS).map(([id, caption]) => [id, slice ? caption(slice) : ""]);
  write(Object.fromEntries(texts));
  const [image, id] = [$("reference"), slice?.references[0]];
  $("prior-panel").hidden = !slice?.series.prior;
  image.hidden = !id;
  if (!id) return;
  showReference(image, id).catch(() => {
    if (image.dataset.id !== id) return;
    [image.hidden, image.dataset.id] = [true, ""];
    write({ "no-reference": "This reference cannot be fetched; it may have been removed." });
  });
}

const CAPTIONS = {
  "file-name": (slice) => slice.name,
  before: (slice) => figure(slice.sigma_before),
  after: (slice) => figure(slice.sigma_after),
  "drew-on": ({ drew_on, references }) =>
    [...drew_on.map((kind) => DREW_ON[kind]), ...(references.length ? ["A reference"] : [])].join("\n") || "This slice alone",
  shift: ({ shift }) => `${shift.toLocaleString("en", { maximumFractionDigits: 1, signDisplay: "exceptZero" })}%`,
  residual: ({ residual }) => residual.toFixed(2),
  "held-back": ({ held_back }) => `${held_back.toFixed(1)}%`,
  remarks: ({ series }) => [PRIOR[series.prior], TAKEN_FOR[series.taken_for]].filter(Boolean).join("\n"),
  "noise-top": (slice) => figure(2 * slice.sigma_before),
  "no-reference": ({ references, series }) => (references.length ? "" : NO_REFERENCE[series.retrieval]),
  "no-attention": ({ attention, references, prior }) =>
    attention ? "" : references.length || prior ? NO_MATCH : "There was no reference or prior to match.",
  "no-prior": ({ prior }) => (prior ? "" : "None lies over this slice."),
};
