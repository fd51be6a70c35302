export type Child = Node | string | false | undefined | readonly Child[];
type Attributes = Readonly<Record<string, string | number | boolean | undefined | ((event: Event) => void)>>;

/** Makes an element. Strings become text nodes, so nothing from a node is ever parsed as markup. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * Makes the children look like these, and keeps the elements that are there: a click, a selection, the focus and a
 * scroll position all belong to an element. A kept element keeps its listeners, so one that has any needs a `data-key`.
 */
export function redraw(parent: HTMLElement, ...children: Child[]): void {
  patchChildren(parent, flatten(children));
}

export function byKey(parent: HTMLElement, key: string): HTMLElement | null {
  return parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
}

/** Gives a function that redraws only when its data has changed, for parts that are costly to draw. */
export function drawer<Data>(parent: HTMLElement, draw: (data: Data) => Child): (data: Data) => void {
  let drawn: string | undefined;
  return (data) => {
    const fingerprint = JSON.stringify([data]);
    if (fingerprint !== drawn) redraw(parent, draw(data));
    drawn = fingerprint;
  };
}

function patchChildren(parent: HTMLElement, wanted: readonly Node[]): void {
  const present = byIdentity(parent.childNodes);
  const next = byIdentity(wanted);
  for (const [identity, node] of present) if (!next.has(identity)) parent.removeChild(node);
  let place: Node | null = parent.firstChild;
  for (const [identity, node] of next) {
    const kept = present.get(identity);
    if (kept) patch(kept, node);
    if (kept && kept === place) place = kept.nextSibling;
    else parent.insertBefore(kept ?? node, place);
  }
}

function patch(kept: Node, wanted: Node): void {
  if (kept.isEqualNode(wanted)) return;
  if (!(kept instanceof HTMLElement && wanted instanceof HTMLElement)) {
    kept.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of kept.getAttributeNames()) if (!wanted.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The content security policy forbids setting a style as an attribute.
    if (name === "style") kept.style.cssText = value;
    else if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  patchChildren(kept, [...wanted.childNodes]);
}

/** Keys DOM nodes by their tag, class and `data-key`, and their place among siblings that share those. */
function byIdentity(nodes: Iterable<Node>): Map<string, Node> {
  const counts = new Map<string, number>();
  return new Map(
    [...nodes].map((node) => {
      const kind = node instanceof HTMLElement ? [node.tagName, node.className, node.dataset.key].join() : "text";
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${kind} ${counts.get(kind)}`, node];
    }),
  );
}

function flatten(children: readonly Child[]): Node[] {
  return children.flatMap((child) => {
    if (child === false || child === undefined) return [];
    if (typeof child === "string") return [new Text(child)];
    return child instanceof Node ? [child] : flatten(child);
  });
}
