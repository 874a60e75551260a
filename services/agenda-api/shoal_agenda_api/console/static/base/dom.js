// Describing elements, and making the document match. A string is only ever text or an attribute's value.
// Elements are kept between draws, so focus, selection and scrolling survive live updates.

const SVG_TAGS = new Set(["svg", "path"]);
const PROPERTIES = new Set(["value", "checked"]);
const drawn = new WeakMap();

/** `h("a.button", {href}, "text")`. Beside attributes there are `key`, `on…`, `style`, and the hooks `added` and `after`. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = rest[0]?.constructor === Object;
  const props = hasProps ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || undefined;
  return new Description(tag || "div", props, rest);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

export function render(parent, children) {
  const afters = [];
  patchChildren(parent, [children], afters);
  for (const after of afters) after();
}

function patchChildren(parent, children, afters) {
  const unused = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity ?? node, node]));
  const seen = new Map();
  const nodes = children
    .flat(Infinity)
    .filter(isShown)
    .map((child) => {
      const kind =
        child instanceof Description ? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}` : "";
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      const identity = `${seen.get(kind)} ${kind}`;
      const node = unused.get(identity) ?? create(child);
      unused.delete(identity);
      if (child instanceof Description) patchElement(node, child, afters);
      else if (node.data !== String(child)) node.data = child;
      drawn.set(node, { identity, props: child.props });
      return node;
    });
  for (const node of unused.values()) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function isShown(child) {
  return child !== undefined && child !== null && child !== false && child !== "";
}

function create(child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const { tag } = child;
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function patchElement(element, { props, children }, afters) {
  const old = drawn.get(element)?.props ?? {};
  patchChildren(element, children, afters); // first, since a select's value needs its options
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (name === "after") afters.push(() => value?.(element));
    else if (name === "added") value && !old.added && afters.push(() => value(element));
    else if (name === "style") patchStyle(element.style, old.style, value);
    else if (name.startsWith("on")) element[name] = value ?? null;
    else if (PROPERTIES.has(name)) element[name] !== value && (element[name] = value);
    else if (name !== "key" && value !== old[name]) setAttribute(element, name, value);
  }
}

function patchStyle(style, old, wanted) {
  for (const name of Object.keys({ ...old, ...wanted })) {
    const value = wanted?.[name] ?? "";
    if (value !== old?.[name]) style.setProperty(name, typeof value === "number" ? `${value}px` : value);
  }
}

function setAttribute(element, name, value) {
  if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, value);
  else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  else element.removeAttribute(name);
}
