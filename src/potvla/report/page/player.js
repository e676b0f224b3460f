// The controls. A position counts the moments that the page has kept, which in a long run are fewer than its frames.
const scrubber = byId("scrubber");
const LAST = moments.length - 1;
let timer = null;

function show(position = +scrubber.value) {
  const moment = moments[position];
  scrubber.value = position;
  scrubber.setAttribute("aria-valuetext", `${clock(moment.t)}, ${words(moment.status)}, ${told(moment)}`);
  byId("clock").textContent = clock(moment.t);
  Object.assign(byId("status"), { textContent: words(moment.status), className: `badge ${moment.status}` });
  byId("subtask").textContent = moment.subtask;
  byId("detail").textContent = told(moment);
  drawCameras(moment);
  drawAbove(position);
  markTimeline(position);
}

function pause() {
  clearTimeout(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function seek(frame) {
  const position = moments.findIndex(({ index }) => index >= frame);
  pause();
  show(position < 0 ? LAST : position);
}

function playFrom(position) {
  const began = performance.now();
  show(position);
  if (position === LAST) return pause();
  byId("play").textContent = "Pause";
  const wait = Math.min(1000 * (moments[position + 1].t - moments[position].t), 1000);
  timer = setTimeout(playFrom, wait - (performance.now() - began), position + 1);
}

const toggle = () => (timer ? pause() : playFrom(+scrubber.value % LAST || 0));
const next = () => seek(changes.find(({ index }) => index > moments[scrubber.value].index)?.index ?? frameCount);
const back = () => seek(changes.findLast(({ index }) => index <= moments[scrubber.value - 1]?.index)?.index ?? 0);

drawStatuses(seek);
drawPredicates(seek);
listEvents(seek);
scrubber.max = LAST;
scrubber.addEventListener("input", () => seek(moments[scrubber.value].index));
for (const [id, action] of Object.entries({ play: toggle, back, next })) byId(id).addEventListener("click", action);
for (const id of ["show-masks", "show-boxes", "close-up"]) byId(id).addEventListener("change", () => show());
document.addEventListener("keydown", (event) => {
  const action = { "[": back, "]": next, " ": event.target === scrubber && toggle }[event.key];
  if (!action || event.metaKey) return;
  event.preventDefault();
  action();
});
show(LAST);
