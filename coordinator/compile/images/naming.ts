import { aliasesOf } from "../../../shared/registry/model.ts";
import { type ImageRef, parseRegistryAddress } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Spec } from "../../plan/schema/document.ts";

export type Naming = Pick<Spec["images"], "registry" | "namespace" | "rewrite">;

/** The name under which nodes pull an image, and under which a bundle pushes it. */
export function nameImage(source: ImageRef, naming: Naming): ImageRef {
  const { registry } = naming;
  if (!registry) return source;
  const there = formatHostPort(source.registry) === formatHostPort(registry);
  if (there && below(source.repository, registry.path) !== undefined) return source;
  const repository = join(registry.path, pathOf(source, naming));
  return { ...source, registry: { host: registry.host, port: registry.port }, repository };
}

export function lastSegment({ repository }: ImageRef): string {
  return repository.slice(repository.lastIndexOf("/") + 1);
}

function pathOf(source: ImageRef, { namespace, rewrite }: Naming): string {
  const names = aliasesOf(formatHostPort(source.registry));
  const [closest] = Object.entries(rewrite)
    .flatMap(([key, path]) => {
      const prefix = parseRegistryAddress(key);
      const rest = names.includes(formatHostPort(prefix)) ? below(source.repository, prefix.path) : undefined;
      return rest === undefined ? [] : [{ path, rest }];
    })
    .sort((a, b) => a.rest.length - b.rest.length);
  if (closest) return join(closest.path, closest.rest);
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
