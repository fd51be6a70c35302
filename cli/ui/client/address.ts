/** All that makes a view, as the part of its link after `#`. An empty field is left out of the link. */
export interface Address {
  readonly page: "nodes" | "runs";
  /** A node's key, or a run's id. */
  readonly name: string;
  /** The text that filters the nodes, or a run's log. */
  readonly filter: string;
  readonly state: string;
  readonly group: string;
  /** The node that is chosen in a run. */
  readonly node: string;
}

export function parseAddress(hash: string): Address {
  const [, page, name = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(hash) ?? [];
  const field = (key: string): string => new URLSearchParams(query).get(key) ?? "";
  return {
    page: page === "runs" ? "runs" : "nodes",
    name: decoded(name),
    ...{ filter: field("filter"), state: field("state"), group: field("group"), node: field("node") },
  };
}

export function linkTo({ page = "nodes", name = "", ...fields }: Partial<Address>): string {
  const path = name === "" ? (page === "runs" ? page : "") : `${page}/${encodeURIComponent(name)}`;
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== "")).toString();
  return `#/${path}${query && `?${query}`}`;
}

export const nodeLink = (plan: string, node: string): string => linkTo({ name: `${plan}/${node}` });
export const runLink = (id: string, node = ""): string => linkTo({ page: "runs", name: id, node });

/** Decodes part of a link, which may have been cut short in the middle of an escape. */
function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
