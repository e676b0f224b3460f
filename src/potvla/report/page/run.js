// The run's data, and the one way in which elements are made: text goes in through textContent, never as markup.
const byId = (id) => document.getElementById(id);
const [run, moments, pictures] = ["run", "moments", "pictures"].map((id) => JSON.parse(byId(id).textContent));
const unpack = ([t, status, subtask, detail, recovery]) => ({ t, status, subtask, detail, recovery });
for (const moment of moments) Object.assign(moment, unpack(moment.said));
const changes = run.changes.map(([index, ...said]) => ({ index, ...unpack(said), completed: said[5] }));
const frameCount = moments.at(-1).index + 1;

const clock = (t) => `${t.toFixed(1)} s`;
const words = (status) => status.replace("_", " ");
const told = ({ detail, recovery }) => (recovery === "continue" ? detail : `${detail} \u2192 ${recovery}`);
const colourOf = (object) => (object === null ? "#e5e7eb" : run.colours[object % run.colours.length]);
const caption = (object, condition) => run.names[object] + (condition && ` (${condition})`);
const dashes = (condition) => (condition && condition !== "held" ? "3 4" : "none");
const span = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

function add(parent, tag, attributes = {}, text = "") {
  const svg = tag === "svg" || parent instanceof SVGElement;
  const element = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Writes labels inside a picture of width x height, moving each down past those that it would cover.
function label(svg, [width, height], size, labels) {
  const taken = [];
  for (const { x, y, text, fill } of labels) {
    const half = 0.29 * size * text.length;
    const at = { x: Math.max(half, Math.min(x, width - half)), y: Math.max(size, Math.min(y, height - size / 3)), half };
    while (taken.some((other) => Math.abs(other.x - at.x) < other.half + half && Math.abs(other.y - at.y) < size)) at.y += size / 2;
    taken.push(at);
    add(svg, "text", { x: at.x, y: at.y, fill, "font-size": size, "stroke-width": size / 4 }, text);
  }
}
