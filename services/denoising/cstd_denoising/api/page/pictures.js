// A slice's layers, from float16 to canvases.

const REMOVED_SIGMAS = 3; // From mid-grey to black or white.
const HALVES = Float32Array.from({ length: 1 << 16 }, (_, bits) => {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  return (bits >> 15 ? -1 : 1) * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
});
const GREY = palette([0, 0, 0], [255, 255, 255]);
const HEAT = palette([8, 6, 30], [90, 26, 120], [194, 63, 82], [248, 146, 30], [252, 246, 180]);

function palette(...stops) {
  const colours = Array.from({ length: 256 }, (_, n) => {
    const at = (n / 255) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(at)], stops[Math.ceil(at)]];
    return [...from.map((value, channel) => value + (to[channel] - value) * (at % 1)), 255];
  });
  return new Uint32Array(Uint8ClampedArray.from(colours.flat()).buffer);
}

export function decoded({ rows, columns, content }) {
  const text = atob(content.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return { rows, columns, bits: new Uint16Array(bytes.buffer) };
}

function painted({ rows, columns }, value, low, high, colours) {
  const image = new ImageData(columns, rows);
  const pixels = new Uint32Array(image.data.buffer);
  const gain = 255 / (high - low || 1);
  for (let n = 0; n < pixels.length; n++) {
    pixels[n] = colours[Math.min(Math.max(Math.round((value(n) - low) * gain), 0), 255)];
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function layers(slice, strength, width, level) {
  const read = (picture) => (n) => HALVES[picture.bits[n]];
  const [source, denoised] = [read(slice.source), read(slice.denoised)];
  const removed = (n) => strength * (source(n) - denoised(n));
  const sigma = slice.sigma_before / slice.unit || 1;
  const range = [level - width / 2, level + width / 2];
  return {
    source: painted(slice.source, source, ...range, GREY),
    denoised: painted(slice.source, (n) => source(n) - removed(n), ...range, GREY),
    removed: painted(slice.source, removed, -REMOVED_SIGMAS * sigma, REMOVED_SIGMAS * sigma, GREY),
    noise: painted(slice.noise, read(slice.noise), 0, 2 * sigma, HEAT),
    prior: slice.prior && painted(slice.prior, read(slice.prior), ...range, GREY),
    attention: slice.attention && painted(slice.attention, read(slice.attention), 0.5, 1, HEAT),
  };
}

/** Draws a layer in the slice's true proportions, between two shares of the canvas's width. */
export function draw(canvas, layer, slice, { zoom = 1, pan = [0, 0], from = 0, to = 1 } = {}) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.save();
  context.beginPath();
  const [first, last] = [from, to].map((share) => Math.round(share * width)); // A part of a pixel would keep some of the last picture.
  context.rect(first, 0, last - first, height);
  context.clip();
  context.clearRect(0, 0, width, height);
  if (layer) {
    const [wide, tall] = [slice.source.columns, slice.source.rows * slice.aspect];
    const scale = zoom * Math.min(width / wide, height / tall);
    const [left, top] = [width / 2 + pan[0] * zoom * width - (scale * wide) / 2, height / 2 + pan[1] * zoom * height - (scale * tall) / 2];
    context.imageSmoothingQuality = "high";
    context.drawImage(layer, left, top, scale * wide, scale * tall);
  }
  context.restore();
}
