// Building elements, and bringing the page in line with them. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Changes only what differs, so that focus and selected text outlast a refresh.
 * An element with a data-key stays the same element wherever it moves, and never becomes another's.
 */
export function show(parent, ...children) {
  const present = Map.groupBy(parent.childNodes, identity);
  const wanted = nodes(children).map((node) => updated(present.get(identity(node))?.shift(), node));
  for (const unused of [...present.values()].flat()) unused.remove();
  wanted.forEach((node, at) => {
    // To move it would take its focus, so those before it move instead.
    if (node.contains(document.activeElement)) while (parent.childNodes[at] !== node) parent.childNodes[at].remove();
    else if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function updated(present, node) {
  if (present?.isEqualNode(node)) return present;
  if (!present) return node;
  if (node instanceof Text) return Object.assign(present, { data: node.data });
  for (const name of present.getAttributeNames()) if (!node.hasAttribute(name)) present.removeAttribute(name);
  for (const { name, value } of node.attributes) set(present, name, value);
  show(present, [...node.childNodes]);
  return present;
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) set(element, name, value);
  element.append(...nodes(children));
  return element;
}

function set(element, name, value) {
  // The content security policy allows styles from scripts, but not as attributes.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function nodes(children) {
  const present = children.flat(Infinity).filter(Boolean);
  return present.map((child) => (child instanceof Node ? child : new Text(child)));
}
