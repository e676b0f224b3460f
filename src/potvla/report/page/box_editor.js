// Draws each object's box or point on the first frame, and writes the task file's `objects`.
function startBoxEditor({ size, image, objects }) {
  const canvas = byId("editor-canvas");
  const SIDES = ["left", "top", "right", "bottom"];
  const MIN_DRAG_SCREEN_PX = 4;
  byId("editor-image").src = image;
  byId("editor-image").parentElement.style.maxWidth = `${(85 * size[0]) / size[1]}vh`;
  canvas.setAttribute("viewBox", `0 0 ${size}`);

  // JSON is YAML, once the characters that YAML forbids or reads as line breaks are escaped.
  const quote = (text) =>
    /^[A-Za-z]\w*([ -]\w+)*$/.test(text) && !/^(true|false|null|yes|no|on|off|y|n)$/i.test(text)
      ? text
      : JSON.stringify(text).replace(/[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
  function formatYaml(value) {
    if (Array.isArray(value)) return `[${value.map(formatYaml).join(", ")}]`;
    if (typeof value === "object") return `{${Object.entries(value).map(([key, item]) => `${key}: ${formatYaml(item)}`).join(", ")}}`;
    return typeof value === "string" ? quote(value) : String(value);
  }

  const rows = objects
    .filter(([, spec]) => spec.query)
    .map(([name, spec], index) => {
      const row = add(byId("editor-objects"), "li");
      const caption = add(row, "label");
      const radio = add(caption, "input", { type: "radio", name: "editor-object" });
      add(caption, "span", { class: "swatch", style: `background: ${colourOf(index)}` });
      caption.append(name);
      const inputs = SIDES.map((side, axis) =>
        add(row, "input", { type: "number", min: 0, max: size[axis % 2], step: "any", placeholder: side, "aria-label": `${name}: ${side}` }),
      );
      const entry = { name, spec, radio, inputs, colour: colourOf(index) };
      for (const input of inputs) input.addEventListener("input", () => readInputs(entry));
      add(row, "button", { type: "button", "aria-label": `Clear ${name}` }, "Clear").addEventListener("click", () => {
        radio.checked = true;
        setPrompt(entry, {});
      });
      return entry;
    });

  function setPrompt(row, prompt, updatesInputs = true) {
    delete row.spec.box;
    delete row.spec.point;
    Object.assign(row.spec, prompt);
    if (updatesInputs) fillInputs(row);
    drawEditor();
  }

  function fillInputs({ spec, inputs }) {
    inputs.forEach((input, index) => {
      input.value = spec.box?.[index] ?? "";
      input.removeAttribute("aria-invalid");
    });
  }

  function readInputs(row) {
    const box = row.inputs.map((input) => input.valueAsNumber);
    const isValid = row.inputs.every((input) => input.validity.valid) && box[0] < box[2] && box[1] < box[3];
    for (const input of row.inputs) input.setAttribute("aria-invalid", !isValid);
    setPrompt(row, isValid ? { box } : {}, false);
  }

  function drawEditor() {
    canvas.replaceChildren();
    const labels = [];
    for (const { name, spec: { box, point }, colour } of rows) {
      if (box) add(canvas, "path", { d: `M${box[0]} ${box[1]}H${box[2]}V${box[3]}H${box[0]}Z`, stroke: colour });
      if (point) add(canvas, "circle", { cx: point[0] + 0.5, cy: point[1] + 0.5, r: size[0] / 150, fill: colour });
      const [x, y] = box ? [(box[0] + box[2]) / 2, box[1]] : (point ?? []);
      if (box || point) labels.push({ x, y: y - size[0] / 100, text: name, fill: colour });
    }
    label(canvas, size, size[0] / 40, labels);
    byId("editor-text").value = `objects:\n${objects.map(([name, spec]) => `  ${quote(name)}: ${formatYaml(spec)}\n`).join("")}`;
    byId("editor-message").textContent = "";
  }

  function selectUnlocatedRow() {
    const row = rows.find(({ spec }) => !spec.box && !spec.point) ?? rows.find(({ radio }) => radio.checked) ?? rows[0];
    if (row) row.radio.checked = true;
  }

  function toPixel({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((fraction, axis) => size[axis] * Math.max(0, Math.min(fraction, 1)));
  }

  let dragStart = null;
  function updateDrag(event) {
    const row = rows.find(({ radio }) => radio.checked);
    if (!dragStart || !row) return;
    const [start, end] = [toPixel(dragStart), toPixel(event)];
    const box = [Math.min, Math.max].flatMap((select) => [0, 1].map((axis) => Math.round(select(start[axis], end[axis]))));
    const isClick = Math.hypot(event.clientX - dragStart.clientX, event.clientY - dragStart.clientY) < MIN_DRAG_SCREEN_PX;
    if (isClick) setPrompt(row, { point: start.map((value, axis) => Math.min(Math.floor(value), size[axis] - 1)) });
    else if (box[0] < box[2] && box[1] < box[3]) setPrompt(row, { box });
  }
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    dragStart = event;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", updateDrag);
  canvas.addEventListener("pointerup", (event) => {
    updateDrag(event);
    if (dragStart) selectUnlocatedRow();
  });
  canvas.addEventListener("lostpointercapture", () => (dragStart = null));

  byId("editor-copy").addEventListener("click", async () => {
    byId("editor-text").select();
    try {
      await navigator.clipboard.writeText(byId("editor-text").value);
      byId("editor-message").textContent = "Copied.";
    } catch {
      byId("editor-message").textContent = "The browser denied access to the clipboard. The text is selected: copy it with the keyboard.";
    }
  });
  rows.forEach(fillInputs);
  selectUnlocatedRow();
  drawEditor();
}

startBoxEditor(JSON.parse(byId("editor-data").textContent));
