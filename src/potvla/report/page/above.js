// The memory from above, in the odometry frame: x is up the page and y to its left.
const ABOVE = [400, 300];
const moved = ([x0, y0, yaw], x, y) => [x0 + x * Math.cos(yaw) - y * Math.sin(yaw), y0 + x * Math.sin(yaw) + y * Math.cos(yaw)];

// The window that holds the robot and every object at all times.
function wholeRun() {
  const points = moments.flatMap(({ base, objects }) => [
    base,
    ...objects.flatMap(([, , , x, y, long, wide]) => {
      const [[cx, cy], radius] = [moved(base, x, y), Math.max(long, wide) / 2];
      return [[cx - radius, cy - radius], [cx + radius, cy + radius]];
    }),
  ]);
  const [[x0, x1], [y0, y1]] = [0, 1].map((axis) => span(points.map((point) => point[axis])));
  const scale = 0.82 * Math.min(ABOVE[1] / Math.max(x1 - x0, 0.4), ABOVE[0] / Math.max(y1 - y0, 0.4));
  return { centre: [(x0 + x1) / 2, (y0 + y1) / 2], scale };
}
const WHOLE_RUN = wholeRun();

function drawAbove(position) {
  const [svg, { base, objects, hands }] = [byId("above"), moments[position]];
  const { centre, scale } = byId("close-up").checked ? { centre: moved(base, 0.35, 0), scale: ABOVE[1] / 1.1 } : WHOLE_RUN;
  const onPage = ([x, y]) => [ABOVE[0] / 2 - scale * (y - centre[1]), ABOVE[1] / 2 - scale * (x - centre[0])];
  const at = (x, y) => onPage(moved(base, x, y));
  const placed = (x, y, yaw) => `translate(${at(x, y)}) rotate(${(-180 / Math.PI) * (base[2] + yaw)})`;
  svg.replaceChildren();
  add(svg, "polyline", { class: "trail", points: moments.slice(0, position + 1).map((past) => onPage(past.base)).join(" ") });
  add(svg, "path", { class: "robot", d: "M0 -11L9 9L0 4L-9 9Z", transform: placed(0, 0, 0) });
  const labels = objects.map(([object, condition, round, x, y, long, wide, yaw]) => {
    const [width, height, fill] = [Math.max(scale * wide, 3), Math.max(scale * long, 3), colourOf(object)];
    const corner = round ? { rx: width / 2, ry: height / 2 } : {};
    const look = { fill, stroke: fill, "stroke-dasharray": dashes(condition), "fill-opacity": condition === "gone" ? 0 : 0.25 };
    add(svg, "rect", { x: -width / 2, y: -height / 2, width, height, transform: placed(x, y, yaw), ...corner, ...look });
    return { x: at(x, y)[0], y: at(x, y)[1] - Math.max(width, height) / 2 - 5, text: caption(object, condition), fill };
  });
  for (const [side, holding, x, y] of hands) {
    const hand = add(svg, "g", { class: holding ? "hand holding" : "hand", transform: `translate(${at(x, y)})` });
    add(hand, "circle", { r: 7 });
    add(hand, "text", { y: 3.5 }, side[0].toUpperCase());
  }
  label(svg, ABOVE, 12, labels);
  const metres = [10, 5, 2, 1, 0.5, 0.2, 0.1].find((length) => length * scale < 110) ?? 0.05;
  add(svg, "path", { class: "ruler", d: `M12 284v5h${metres * scale}v-5` });
  add(svg, "text", { class: "ruler", x: 16, y: 283 }, metres < 1 ? `${100 * metres} cm` : `${metres} m`);
}
