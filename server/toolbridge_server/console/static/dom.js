// Views describe the page with `h`, and `patch` changes only what differs, so that a live update keeps
// focus, scrolling and selected text. Strings become text nodes and nothing else: there is no way to markup.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked"]);
const described = new WeakMap();

/** `tag` may carry classes, as in "div.card.wide". `key` ties an element to its place in a changing list. */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { name, props: { ...props, class: all || null }, children: nodesOf(children) };
}

export function patch(parent, ...children) {
  const wanted = nodesOf(children);
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(described.get(node)));
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(child, parent));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[place]);
  });
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (typeof child === "object" ? child : String(child)));
}

function identity(child) {
  return child?.name ? `${child.name} ${child.props.key ?? ""}` : "#text";
}

function create(child, parent) {
  if (!child.name) return document.createTextNode("");
  const isDrawing = child.name === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.name) : document.createElement(child.name);
}

function update(node, child) {
  const before = described.get(node);
  described.set(node, child);
  if (!child.name) {
    if (before !== child) node.data = child;
    return;
  }
  // Children first: a <select> takes a value only once it has the option.
  patch(node, child.children);
  for (const name of Object.keys({ ...before?.props, ...child.props })) {
    const value = child.props[name];
    if (name !== "key" && value !== before?.props[name]) assign(node, name, value);
  }
}

function assign(element, name, value) {
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (PROPERTIES.has(name)) element[name] = value ?? "";
  else if (name.startsWith("--")) element.style.setProperty(name, value);
  else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, value);
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
