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

/** Replaces the children. The focus stays on the element with the same `data-key`. */
export function redraw(parent: HTMLElement, ...children: Child[]): void {
  const focused = parent.contains(document.activeElement) ? document.activeElement?.getAttribute("data-key") : null;
  parent.replaceChildren(...flatten(children));
  if (focused) byKey(parent, focused)?.focus({ preventScroll: true });
}

export function byKey(parent: HTMLElement, key: string): HTMLElement | null {
  return parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
}

/** Gives a function that redraws only when its data has changed, so that selected text stays selected. */
export function drawer<Data>(parent: HTMLElement, draw: (data: Data) => Child): (data: Data) => void {
  let drawn: string | undefined;
  return (data) => {
    const gist = JSON.stringify([data]);
    if (gist !== drawn) redraw(parent, draw(data));
    drawn = gist;
  };
}

function flatten(children: readonly Child[]): (Node | string)[] {
  return children.flatMap((child) => {
    if (child === false || child === undefined) return [];
    return typeof child === "string" || child instanceof Node ? [child] : flatten(child);
  });
}
