// The words and figures around a slice.

import { showReference } from "./api.js";
import { $ } from "./status.js";

const NO_REFERENCE = {
  empty: "The library has no other subject. Add clean scans under Library.",
  unavailable: "The retrieval service did not answer, so none was used.",
  off: "None was looked for.",
  used: "None was found for this slice.",
};
const DREW_ON = { neighbours: "Adjacent slices", guide: "A guide", prior: "A prior exam", volumes: "Other volumes" };
const PRIOR = {
  used: "The prior was used.",
  not_found: "No prior was found that this series can use, so it went without.",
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

/** A reference that was retrieved counts only if it matched. */
function drewOn({ drew_on, prior, attention }) {
  const reference = attention && !prior ? ["A reference"] : [];
  return [...drew_on.map((kind) => DREW_ON[kind]), ...reference].join("\n") || "This slice alone";
}

function whyNoAttention({ references, series }) {
  if (references.length) return "The reference did not match, and was not used. That is usual for another subject's slice.";
  const hadPrior = ["used", "not_matched"].includes(series.prior);
  return hadPrior ? "The prior does not match this slice." : "There was no reference or prior to match.";
}

const CAPTIONS = {
  "file-name": (slice) => slice.name,
  before: (slice) => figure(slice.sigma_before),
  after: (slice) => figure(slice.sigma_after),
  "drew-on": drewOn,
  shift: ({ shift }) => `${shift.toLocaleString("en", { maximumFractionDigits: 1, signDisplay: "exceptZero" })}%`,
  residual: ({ residual }) => residual.toFixed(2),
  "held-back": ({ held_back }) => `${held_back.toFixed(1)}%`,
  remarks: ({ series }) => [PRIOR[series.prior], TAKEN_FOR[series.taken_for]].filter(Boolean).join("\n"),
  "noise-top": (slice) => figure(2 * slice.sigma_before),
  "no-reference": ({ references, series }) => (references.length ? "" : NO_REFERENCE[series.retrieval]),
  "no-attention": (slice) => (slice.attention ? "" : whyNoAttention(slice)),
  "no-prior": ({ prior }) => (prior ? "" : "No prior was used for this slice."),
};
