// Build elements. A backend's text reaches the page only as text nodes and attribute values.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const quiet = (text) => html("span", { class: "quiet" }, text);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const mark = (tag, attributes, value) => svg(tag, attributes, svg("title", {}, value));

function chart(kind, description, width, height, ...content) {
  const viewBox = `0 0 ${width} ${height}`;
  return svg(
    "svg",
    { class: kind, role: "img", "aria-label": description, viewBox, width },
    content,
  );
}

// Under the content stands the value of the mark that is hovered or tapped, or else `resting`.
function figure(caption, note, resting, ...content) {
  const heading = html("figcaption", {}, caption, html("small", { class: "quiet" }, note));
  const readout = html("p", { class: "readout" }, resting);
  const whole = html("figure", {}, heading, content, readout);
  whole.addEventListener("pointerover", ({ target }) => {
    readout.textContent = target.querySelector(":scope > title")?.textContent ?? resting;
  });
  return whole;
}
