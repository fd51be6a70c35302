import { DIGEST_PATTERN } from "../blobs/digest.ts";
import { formatHostPort, type HostPort, parseHostPort } from "../values/host.ts";
import { InvalidValue } from "../values/invalid-value.ts";

/** A registry as people write it: `[SCHEME://]HOST[:PORT][/PATH]`. */
export interface RegistryAddress extends HostPort {
  readonly scheme?: "http" | "https";
  /** A repository prefix with no slash at either end, or empty. */
  readonly path: string;
}

/** A normalised image reference. It has a tag, a digest or both. */
export interface ImageRef {
  readonly registry: HostPort;
  readonly repository: string;
  readonly tag?: string;
  readonly digest?: string;
}

const COMPONENT = /^[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*$/;

export function parseRegistryAddress(text: string): RegistryAddress {
  const match = /^(?:(https?):\/\/)?([^/]+)(?:\/(.*))?$/i.exec(text.trim());
  if (!match) throw new InvalidValue(`"${text}" is not a registry`, "Write HOST[:PORT][/PATH].");
  const path = (match[3] ?? "").replace(/\/+$/, "").replace(/^v2(\/|$)/, "");
  const scheme = match[1] === undefined ? {} : ({ scheme: match[1].length === 4 ? "http" : "https" } as const);
  return { ...parseRegistryHost(match[2] ?? ""), ...scheme, path: path === "" ? "" : parseRepository(path) };
}

export function parseImageRef(text: string): ImageRef {
  const match = /^([^@\s]+?)(?::([^:/@]+))?(?:@(.+))?$/.exec(text.trim());
  if (!match) throw new InvalidValue(`"${text}" is not an image`, "Write [REGISTRY/]PATH[:TAG][@DIGEST].");
  const [, name = "", tag, digest] = match;
  if (digest !== undefined && !DIGEST_PATTERN.test(digest)) {
    throw new InvalidValue(`"${digest}" is not a digest`, "Write sha256: and 64 hex digits.");
  }
  if (name.includes("://")) throw new InvalidValue(`the image "${text}" has a scheme`, "Leave the scheme out.");
  const [first = "", ...rest] = name.split("/");
  const hasHost = rest.length > 0 && (/[.:A-Z]/.test(first) || first === "localhost");
  const registry = hasHost ? parseRegistryHost(first) : { host: "docker.io" };
  const path = parseRepository(hasHost ? rest.join("/") : name);
  const repository = registry.host === "docker.io" && !path.includes("/") ? `library/${path}` : path;
  if (digest === undefined) return { registry, repository, tag: parseTag(tag ?? "latest") };
  return { registry, repository, ...(tag === undefined ? {} : { tag: parseTag(tag) }), digest };
}

export function formatImageRef({ registry, repository, tag, digest }: ImageRef): string {
  return `${formatHostPort(registry)}/${repository}${tag ? `:${tag}` : ""}${digest ? `@${digest}` : ""}`;
}

/** The name under which containerd stores an image: with a digest, it drops the tag. */
export function storedName(ref: ImageRef): string {
  return formatImageRef(ref.digest ? { ...ref, tag: undefined } : ref);
}

export function parseTag(text: string): string {
  if (/^\w[\w.-]{0,127}$/.test(text)) return text;
  throw new InvalidValue(`"${text}" is not an image tag`, "Use up to 128 letters, digits, and _ . or -.");
}

export function parseRepository(text: string): string {
  if (text.length <= 255 && text.split("/").every((component) => COMPONENT.test(component))) return text;
  throw new InvalidValue(
    `"${text}" is not a repository path`,
    "Use lower-case letters and digits, joined by . _ - or /.",
  );
}

function parseRegistryHost(text: string): HostPort {
  const address = parseHostPort(text);
  return address.host === "index.docker.io" ? { ...address, host: "docker.io" } : address;
}
