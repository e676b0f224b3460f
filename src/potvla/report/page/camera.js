// The camera's picture, with the segmenter's masks and the memory's boxes.
const REJECTED_COLOUR = "#ff2d2d";
const EDGES = [0, 1, 2, 3].flatMap((i) => [[i, (i + 1) % 4], [i + 4, ((i + 1) % 4) + 4], [i, i + 4]]);

// Draws each camera's latest picture.
function drawCameras(moment) {
  document.querySelectorAll(".camera").forEach((figure, camera) => {
    const own = pictures.filter((picture) => picture.camera === camera);
    const picture = own.findLast(({ index }) => index <= moment.index) ?? own.find(({ t }) => t <= moment.t);
    figure.querySelector(".layers").style.visibility = picture ? "" : "hidden";
    if (picture) drawCamera(moment, picture, camera || "");
  });
}

function drawCamera(moment, picture, suffix) {
  const [width, height] = picture.size;
  const [masks, boxes] = [byId(`masks${suffix}`), byId(`boxes${suffix}`)];
  byId(`head${suffix}`).src = picture.head;
  byId(`head${suffix}`).style.aspectRatio = width / height;
  if (!suffix) byId("room").hidden = !picture.outside;
  if (picture.outside) byId("outside").src = picture.outside;
  byId(`remark${suffix}`).textContent = (picture.t === moment.t ? "" : ` at ${clock(picture.t)}`) + (picture.masks ? "" : " (not segmented)");
  for (const layer of [masks, boxes]) {
    layer.replaceChildren();
    layer.setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
  }
  for (const [object, query, outlines, rejection] of byId("show-masks").checked ? (picture.masks ?? []) : []) {
    const d = outlines.map((outline) => `M${outline.join(" ")}Z`).join("");
    const colour = rejection ? REJECTED_COLOUR : colourOf(object);
    const path = add(masks, "path", { d, fill: colour, stroke: colour, class: rejection ? "rejected" : "" });
    add(path, "title", {}, rejection ? `${query}: ${rejection}` : query);
  }
  byId(`rejections${suffix}`).replaceChildren();
  for (const [object, reason] of picture.rejections) add(byId(`rejections${suffix}`), "li", {}, `${run.names[object]}: ${reason}`);
  const labels = [];
  for (const [object, condition, corners] of byId("show-boxes").checked ? picture.boxes : []) {
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => span(corners.map((corner) => corner[axis])));
    if (right < 0 || left > width || bottom < 0 || top > height) continue;
    const d = EDGES.map(([a, b]) => `M${corners[a]}L${corners[b]}`).join("");
    add(boxes, "path", { d, stroke: colourOf(object), "stroke-dasharray": dashes(condition) });
    labels.push({ x: (left + right) / 2, y: top - width / 100, text: caption(object, condition), fill: colourOf(object) });
  }
  label(boxes, picture.size, width / 32, labels);
}
