// Turns keys, the wheel, the mouse and fingers into the viewer's actions.

const STEP = 30; // Pixels of scrolling or swiping for one slice.
const ZOOM_STEP = Math.SQRT2;

export function listen(stage, handle, view) {
  listenToKeys(stage, view);
  listenToWheel(stage, view);
  listenToPointers(stage, handle, view);
  stage.ondblclick = view.reset;
}

function listenToKeys(stage, view) {
  const keys = {
    ArrowUp: (panning) => (panning ? view.pan(0, 0.1) : view.scroll(-1)),
    ArrowDown: (panning) => (panning ? view.pan(0, -0.1) : view.scroll(1)),
    ArrowLeft: (panning) => (panning ? view.pan(0.1, 0) : view.divide((at) => at - 0.05)),
    ArrowRight: (panning) => (panning ? view.pan(-0.1, 0) : view.divide((at) => at + 0.05)),
    PageUp: () => view.scroll(-10),
    PageDown: () => view.scroll(10),
    ",": () => view.turnVolume(-1),
    ".": () => view.turnVolume(1),
    "+": () => view.zoom(ZOOM_STEP),
    "=": () => view.zoom(ZOOM_STEP),
    "-": () => view.zoom(1 / ZOOM_STEP),
    0: view.reset,
  };
  stage.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key](event.shiftKey);
  };
}

/** Adds small movements up to whole steps. */
function stepper(step) {
  let rest = 0;
  return (pixels) => {
    rest = (pixels * rest < 0 ? 0 : rest) + pixels;
    const steps = Math.trunc(rest / STEP);
    rest -= steps * STEP;
    if (steps) step(steps);
  };
}

function listenToWheel(stage, view) {
  const [scroll, turn] = [stepper(view.scroll), stepper(view.turnVolume)];
  const onWheel = (event) => {
    event.preventDefault();
    // A wheel's notch is one step however far it claims to go; a trackpad sends many small events.
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : STEP;
    const [across, down] = [event.deltaX, event.deltaY].map((by) => Math.min(Math.max(by * unit, -STEP), STEP));
    if (event.ctrlKey) view.zoom(ZOOM_STEP ** (-down / STEP));
    else if (event.shiftKey || Math.abs(across) > Math.abs(down)) turn(across || down);
    else scroll(down);
  };
  stage.addEventListener("wheel", onWheel, { passive: false });
}

function listenToPointers(stage, handle, view) {
  const pointers = new Map(); // The last event of each that is down.
  let move;

  const shares = (right, down) => [right / stage.clientWidth, down / stage.clientHeight];

  function pinch(event, last) {
    const other = [...pointers.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    if (!other) return;
    const [now, before] = [event, last].map(({ x, y }) => Math.hypot(x - other.x, y - other.y));
    if (now && before) view.zoom(now / before);
    view.pan(...shares((event.x - last.x) / 2, (event.y - last.y) / 2));
  }

  /** It keeps to the direction that it sets out in. */
  function swipe(start) {
    const steppers = { x: stepper(view.turnVolume), y: stepper(view.scroll) };
    let axis;
    return (event, last) => {
      const [across, down] = [Math.abs(event.x - start.x), Math.abs(event.y - start.y)];
      if (axis) steppers[axis](event[axis] - last[axis]);
      else if (Math.max(across, down) > STEP / 3) {
        axis = across > down ? "x" : "y";
        steppers[axis](event[axis] - start[axis]);
      }
    };
  }

  function gestureFrom(start) {
    if (pointers.size > 1) return pinch;
    if (start.target === handle) return ({ x }) => view.divide(() => (x - stage.getBoundingClientRect().left) / stage.clientWidth);
    if (start.pointerType === "touch") return swipe(start);
    if (start.shiftKey || start.button === 1) return ({ x, y }, last) => view.pan(...shares(x - last.x, y - last.y));
    const windowTo = view.startWindowing();
    return ({ x, y }) => windowTo(...shares(x - start.x, y - start.y));
  }

  stage.onpointerdown = (start) => {
    if (start.button === 2) return;
    pointers.set(start.pointerId, start);
    stage.setPointerCapture(start.pointerId);
    move = gestureFrom(start);
  };
  stage.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    pointers.set(event.pointerId, event);
    move(event, last);
  };
  stage.onpointerup = stage.onpointercancel = (event) => pointers.delete(event.pointerId);
}
