import { aliasesOf } from "../../shared/registry/model.ts";
import { type ImageRef, parseRegistryAddress, type RegistryAddress } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Spec } from "../schema/document.ts";

/** The settings under `images` that decide what an image is called. */
export type Naming = Pick<Spec["images"], "registry" | "namespace" | "rewrite"> & { readonly readOnly?: boolean };

/** The registry that bundled images are pushed to. With none, they go straight into each node's containerd. */
export function pushTarget({ registry, readOnly }: Naming): RegistryAddress | undefined {
  return readOnly ? undefined : registry;
}

/** The name under which nodes pull an image, and under which a bundle pushes it. */
export function nameImage(source: ImageRef, naming: Naming): ImageRef {
  const { registry } = naming;
  if (!registry) return source;
  const there = formatHostPort(source.registry) === formatHostPort(registry);
  if (there && below(source.repository, registry.path) !== undefined) return source;
  const rewritten = rewrittenPath(source, naming);
  if (rewritten === undefined && naming.readOnly) return source;
  const repository = join(registry.path, rewritten ?? usualPath(source, naming));
  return { ...source, registry: { host: registry.host, port: registry.port }, repository };
}

export function lastSegment({ repository }: ImageRef): string {
  return repository.slice(repository.lastIndexOf("/") + 1);
}

function rewrittenPath(source: ImageRef, { rewrite }: Naming): string | undefined {
  const names = aliasesOf(formatHostPort(source.registry));
  const [closest] = Object.entries(rewrite)
    .flatMap(([key, path]) => {
      const prefix = parseRegistryAddress(key);
      const rest = names.includes(formatHostPort(prefix)) ? below(source.repository, prefix.path) : undefined;
      return rest === undefined ? [] : [{ path, rest }];
    })
    .sort((a, b) => a.rest.length - b.rest.length);
  return closest && join(closest.path, closest.rest);
}

function usualPath(source: ImageRef, { namespace }: Naming): string {
  if (namespace) return join(namespace, lastSegment(source));
  // Harbor refuses a repository that is not in a project.
  return source.repository.includes("/") ? source.repository : `kubernetes/${source.repository}`;
}

/** What follows `prefix` in `path`, if it starts with those whole segments. */
function below(path: string, prefix: string): string | undefined {
  if (prefix === "") return path;
  return `${path}/`.startsWith(`${prefix}/`) ? path.slice(prefix.length + 1) : undefined;
}

function join(...parts: string[]): string {
  return parts.filter((part) => part !== "").join("/");
}
