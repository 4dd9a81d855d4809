// Elements are described, and then patched in place, so that focus, typing and a drag outlive each drawing.
// Users' text only ever becomes text nodes.

const flat = (children) => children.flat(Infinity).filter(Boolean);
const descriptions = new WeakMap();
// The user changes these too.
const LIVE = ["value", "checked"];

// An `id` or a `key` says which element this is. Any other is known by its place among its like.
export const h = (tag, properties, ...children) => ({ tag, properties: properties ?? {}, children: flat(children) });

export function render(parent, ...children) {
  const wanted = keyed(flat(children));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = descriptions.get(node)?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? (child.tag ? document.createElement(child.tag) : new Text());
    if (child.tag) patch(node, child);
    else if (node.data !== child) node.data = child;
    descriptions.set(node, { key, properties: child.properties });
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function keyed(children) {
  const counts = new Map();
  const entry = (child) => {
    const { id, key, className } = child.properties ?? {};
    const kind = `${child.tag} ${id ?? key ?? className}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, child];
  };
  return new Map(children.map(entry));
}

function patch(element, { properties, children }) {
  const before = descriptions.get(element)?.properties ?? {};
  render(element, children);
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    const current = LIVE.includes(name) && element.type !== "number" ? element[name] : before[name];
    if (name === "key" || value === current) continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (value === undefined) element.removeAttribute(name);
    else if (name.includes("-")) element.setAttribute(name, value);
    // Half a number, such as "-", reads as "", and must not be overwritten with that.
    else if (name !== "value" || element.value !== value) element[name] = value;
  }
}

// Where the element with the focus goes away, what is left around it takes the focus.
export function keepingFocus(draw) {
  const around = [];
  for (let each = document.activeElement; each && each !== document.body; each = each.parentElement) around.push(each);
  draw();
  if (!around.length || document.activeElement !== document.body) return;
  const heir = around.find((each) => each.isConnected && each.matches("a, button, input, select, [tabindex]"));
  (heir ?? document.getElementById("screen")).focus({ preventScroll: true });
}
