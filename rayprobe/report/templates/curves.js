// A corruption's curve. Its ε is the distance from the unchanged strength, which is what is shown.
// The page cannot compute its points, so it holds some frames, and the view keeps to those.

function strengthAt({ curve }, eps) {
  return curve ? curve.start + curve.sign * eps : eps;
}

function epsAt({ curve }, strength) {
  return curve ? curve.sign * (strength - curve.start) : strength;
}

// Such as "ε = 0.5", or "12° of rotation".
function placeInWords(ray, eps, digits) {
  const strength = short(strengthAt(ray, eps), digits);
  return ray.curve ? ray.curve.wording.replace("{}", strength) : `ε = ${strength}`;
}

function axisTitle({ curve, direction }) {
  if (!curve) return `ε (${EXPLORER.norm})`;
  return curve.unit ? `${direction} (${curve.unit})` : direction;
}

// Where the same class has a frame, the nearest of those.
function nearestFrame(ray, eps) {
  const alike = ray.frames.filter((frame) => stretchAt(ray, frame.eps) === stretchAt(ray, eps));
  const candidates = alike.length ? alike : ray.frames;
  const gaps = candidates.map((frame) => Math.abs(frame.eps - eps));
  return candidates[gaps.indexOf(Math.min(...gaps))];
}

// Gives each picture's frame its `shape` and `values`, in the model's units.
async function decodeFrames(ray) {
  const [black, white] = EXPLORER.bounds;
  for (const frame of ray.frames.filter((one) => one.picture)) {
    const image = element("img", { src: frame.picture });
    await image.decode();
    const context = element("canvas", { width: image.width, height: image.height }).getContext("2d");
    context.drawImage(image, 0, 0);
    const levels = context.getImageData(0, 0, image.width, image.height).data;
    const pixels = image.width * image.height;
    frame.shape = [3, image.height, image.width];
    frame.values = Float32Array.from({ length: 3 * pixels }, (_, place) => {
      const level = levels[4 * (place % pixels) + Math.floor(place / pixels)];
      return black + (level / WHITE_LEVEL) * (white - black);
    });
    frame.picture = null;
  }
}

function firstFrame(ray) {
  const { shape, values } = ray.frames[0];
  return { shape: shape ?? [values.length], values };
}
