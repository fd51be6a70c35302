import type { ObjectRef } from "../../../shared/addons/reference.ts";
import { someOf } from "../../../shared/words.ts";
import type { KubeApi } from "../../kubernetes/api.ts";

interface ApiResource {
  readonly name: string;
  readonly kind: string;
  readonly namespaced: boolean;
}

/** Objects of any kind, found through the API server's discovery. */
export class ClusterObjects {
  readonly api: KubeApi;
  private readonly known = new Map<string, readonly ApiResource[]>();

  constructor(api: KubeApi) {
    this.api = api;
  }

  /** Undefined if the cluster does not serve the kind. */
  async pathOf({ apiVersion, kind, name, namespace }: ObjectRef): Promise<string | undefined> {
    const root = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
    const find = (): ApiResource | undefined =>
      this.known.get(root)?.find((resource) => resource.kind === kind && !resource.name.includes("/"));
    if (!find()) this.known.set(root, (await this.api.get<{ resources: ApiResource[] }>(root))?.resources ?? []);
    const resource = find();
    const scope = resource?.namespaced ? `/namespaces/${encodeURIComponent(namespace)}` : "";
    return resource && `${root}${scope}/${resource.name}/${encodeURIComponent(name)}`;
  }

  /** The same for two references to one object, whatever their API versions. */
  async identityOf(ref: ObjectRef): Promise<string> {
    const scope = (await this.pathOf(ref))?.includes(`/namespaces/${ref.namespace}/`) === false ? "" : ref.namespace;
    return [ref.apiVersion.replace(/[^/]+$/, ""), ref.kind, scope, ref.name].join(" ");
  }

  /** Those of `refs` that are none of `others`, each once. */
  async without(refs: readonly ObjectRef[], others: readonly ObjectRef[]): Promise<ObjectRef[]> {
    const names = new Set(refs.map(({ name }) => name));
    const seen = new Set<string>();
    for (const other of others) if (names.has(other.name)) seen.add(await this.identityOf(other));
    const rest: ObjectRef[] = [];
    for (const ref of refs) {
      const identity = await this.identityOf(ref);
      if (!seen.has(identity)) rest.push(ref);
      seen.add(identity);
    }
    return rest;
  }

  async get<Shape>(ref: ObjectRef): Promise<Shape | undefined> {
    const path = await this.pathOf(ref);
    return path === undefined ? undefined : this.api.get<Shape>(path);
  }

  async delete(ref: ObjectRef): Promise<void> {
    const path = await this.pathOf(ref);
    // Without this, a Job's pods would stay.
    if (path) await this.api.delete(`${path}?propagationPolicy=Background`);
  }
}

export function namespaceRef(name: string): ObjectRef {
  return { apiVersion: "v1", kind: "Namespace", name, namespace: "" };
}

export function describeRefs(refs: readonly ObjectRef[], most = 5): string {
  const names = refs.map(({ kind, name }) => `${kind}/${name}`);
  return someOf(names, most);
}
