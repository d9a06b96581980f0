// Building elements, and bringing the page in line with them. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only what differs, so that focus and selected text outlast a refresh. */
export function show(parent, ...children) {
  const wanted = nodes(children);
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, at) => {
    const present = parent.childNodes[at];
    if (!present) parent.append(node);
    else if (present.isEqualNode(node)) return;
    else if (present.nodeName !== node.nodeName || node instanceof Text) present.replaceWith(node);
    else {
      for (const name of present.getAttributeNames()) if (!node.hasAttribute(name)) present.removeAttribute(name);
      for (const { name, value } of node.attributes) set(present, name, value);
      show(present, [...node.childNodes]);
    }
  });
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
