// The statuses, each predicate's value, and the lists of what happened. `seek` takes a frame's index.
const HOLDS = { true: ["holds", "holds"], false: ["fails", "does not hold"], null: ["unknown", "unknown"] };
const cursors = [];
const readouts = [];

// A strip one unit wide for each frame. `bands` are [first frame, frame after the last, tone].
function lane(parent, name, height, bandTop, bands, seek) {
  const box = { height, viewBox: `0 0 ${frameCount} ${height}`, preserveAspectRatio: "none" };
  const svg = add(parent, "svg", { class: "lane", role: "img", "aria-label": name, ...box });
  const shapes = {};
  for (const [start, end, tone] of bands) (shapes[tone] ??= []).push(`M${start} ${bandTop}H${end}V${height}H${start}Z`);
  for (const [tone, d] of Object.entries(shapes)) add(svg, "path", { class: `band ${tone}`, d: d.join("") });
  cursors.push(add(svg, "path", { class: "cursor", d: `M0.5 0V${height}` }));
  svg.addEventListener("click", (event) => {
    const { left, width } = svg.getBoundingClientRect();
    seek(Math.floor(((event.clientX - left) / width) * frameCount));
  });
  return svg;
}

const until = (list, position) => list[position + 1]?.index ?? frameCount;
const recoveries = changes.filter(({ recovery }) => recovery !== "continue");

function drawStatuses(seek) {
  const bands = changes.map(({ index, status }, position) => [index, until(changes, position), status]);
  const svg = lane(byId("statuses"), "The status over time", 32, 8, bands, seek);
  add(svg, "path", { class: "recovery", d: recoveries.map(({ index }) => `M${index + 0.5} 1V7`).join("") });
}

function drawPredicates(seek) {
  const series = run.predicates.map(() => new Map());
  moments.forEach(({ readings }, position) => readings.forEach(([which, value, holds]) => series[which].set(position, { value, holds })));
  run.predicates.forEach(([title, threshold], which) => {
    const points = [...series[which]];
    const known = points.filter(([, { value }]) => value !== null);
    const [low, high] = span([threshold, ...known.map(([, { value }]) => value)]);
    const y = (value) => 37 - (33 * (value - low)) / (high - low || 1);
    const heading = add(byId("predicates"), "div", { class: "label" });
    add(add(heading, "span", {}, title), "small", {}, high > low ? ` from ${+low.toFixed(2)} to ${+high.toFixed(2)}` : "");
    readouts.push([add(heading, "span", { class: "readout" }), series[which]]);
    const bands = points.map(([position, { holds }]) => [moments[position].index, until(moments, position), HOLDS[holds][0]]);
    const svg = lane(byId("predicates"), `${title}, over time`, 48, 42, bands, seek);
    add(svg, "path", { class: "threshold", d: `M0 ${y(threshold)}H${frameCount}` });
    const steps = known.map(([position, { value }], i) => `${known[i - 1]?.[0] === position - 1 ? "L" : "M"}${moments[position].index + 0.5} ${y(value)}h0`);
    add(svg, "path", { class: "value", d: steps.join("") });
  });
}

function list(id, entries, seek) {
  for (const { index, t, tone, badge, text } of entries) {
    const button = add(add(byId(id), "li"), "button", { type: "button" });
    add(button, "time", {}, clock(t));
    add(button, "span", { class: `badge ${tone}` }, badge);
    button.append(` ${text}`);
    button.addEventListener("click", () => seek(index));
  }
  if (!entries.length) add(byId(id), "li", {}, "None.");
}

function listEvents(seek) {
  list("recoveries", recoveries.map((it) => ({ ...it, tone: it.status, badge: it.recovery, text: `${it.subtask}: ${it.detail}` })), seek);
  const said = changes.flatMap((it) => [
    ...it.completed.filter((name) => name !== it.subtask).map((text) => ({ ...it, tone: "done", badge: "finished", text })),
    { ...it, tone: it.status, badge: words(it.status), text: `${it.subtask}: ${told(it)}` },
  ]);
  const meanwhile = run.events.map(([t, text]) => {
    const { index } = moments.find((moment) => moment.t >= t) ?? moments.at(-1);
    return { index, t, tone: "event", badge: "meanwhile", text };
  });
  list("events", [...meanwhile, ...said].sort((a, b) => a.t - b.t), seek);
  const rejections = run.rejections.map(({ index, t, last_t, name, reason }) => {
    const text = `${name}: ${reason}${last_t > t ? ` (until ${clock(last_t)})` : ""}`;
    return { index, t, tone: "failed", badge: "rejected", text };
  });
  if (rejections.length) list("rejection-log", rejections, seek);
}

function markTimeline(position) {
  for (const cursor of cursors) cursor.setAttribute("transform", `translate(${moments[position].index})`);
  for (const [readout, points] of readouts) {
    const point = points.get(position);
    readout.textContent = point ? [point.value?.toFixed(3), HOLDS[point.holds][1]].filter(Boolean).join(", ") : "";
  }
}
