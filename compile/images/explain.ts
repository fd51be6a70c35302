import { nameImage } from "../../plan/model/image-names.ts";
import { buildRegistryModel } from "../../plan/model/registries.ts";
import { programName, type Text } from "../../plan/schema/fields.ts";
import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { proxyFor } from "../../shared/http/proxy.ts";
import { apiRootOf, type Hop, originOf, routeOf, sameRepository } from "../../shared/registry/model.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import type { Plan } from "../core/plan.ts";
import { registryNetwork } from "../registry/network.ts";
import { imageUses } from "./planned.ts";

/** One host that a pull tries. It holds no secret. */
export interface ExplainedHost {
  readonly role: "mirror" | "registry";
  /** The first request of the pull. */
  readonly url: string;
  readonly scheme: "http" | "https";
  readonly host: string;
  /** The repository as that host knows it. */
  readonly repository: string;
  readonly address: string | null;
  readonly proxy: string | null;
  readonly trust: "plain HTTP" | "any certificate" | "the plan's CA and the system's" | "the system's CAs";
  readonly clientCertificate: boolean;
  readonly credentials: string | null;
  readonly sources: readonly Source[];
}

export interface Explanation {
  readonly ref: ImageRef;
  /** The line that gave the image another name. */
  readonly renamedBy?: Source;
  /** The line that keeps the pull off the image's own registry. */
  readonly offlineBy?: Source;
  readonly hosts: readonly ExplainedHost[];
}

/**
 * Explains where a pull of an image goes. Only a plan's own images are renamed: a pod that names any other pulls it
 * under that name.
 */
export function explainPull(plan: Plan, image: ImageRef): Explanation {
  const planned = imageUses(plan).some(({ source }) => sameRepository(source, image));
  const ref = planned ? nameImage(image, plan.spec.images) : image;
  const model = buildRegistryModel(plan, describeText);
  const hops = routeOf(model, ref.registry);
  const cutShort = hops.length < routeOf({ ...model, offline: false }, ref.registry).length;
  return {
    ref,
    renamedBy: ref === image ? undefined : plan.locate("images", "registry"),
    offlineBy: cutShort ? plan.locate("offline") : undefined,
    hosts: hops.map((hop) => explainHost(plan, hop, ref)),
  };
}

function explainHost(plan: Plan, { endpoint, mirror, entry }: Hop, ref: ImageRef): ExplainedHost {
  const { addresses, noProxy } = registryNetwork({ plan });
  const origin = new URL(originOf(endpoint));
  const proxy = plan.spec.proxy && proxyFor(origin, { ...plan.spec.proxy, noProxy });
  const { username, identityToken, prefix } = endpoint;
  return {
    role: mirror ? "mirror" : "registry",
    url: `${apiRootOf(endpoint)}/${ref.repository}/manifests/${ref.digest ?? ref.tag}`,
    scheme: endpoint.plainHttp ? "http" : "https",
    host: endpoint.authority,
    repository: prefix ? `${prefix}/${ref.repository}` : ref.repository,
    address: Object.entries(addresses).find(([name]) => name === origin.hostname)?.[1] ?? null,
    proxy: proxy?.host ?? null,
    trust: trustOf(endpoint),
    clientCertificate: endpoint.clientCert !== "",
    credentials: identityToken ? "an identity token" : username ? `user ${username}` : null,
    sources: [mirror, entry?.source, proxy && plan.locate("proxy")].filter((source) => source !== undefined),
  };
}

function trustOf({ plainHttp, skipVerify, ca }: RegistryEndpoint): ExplainedHost["trust"] {
  if (plainHttp) return "plain HTTP";
  if (skipVerify) return "any certificate";
  return ca ? "the plan's CA and the system's" : "the system's CAs";
}

/** A value, or where it would be read from. An explanation needs no secret. */
function describeText(value: Text): string {
  if (typeof value === "string") return value;
  if ("exec" in value) return `from the output of ${programName(value)}`;
  return "env" in value ? `from $${value.env}` : `from ${value.file}`;
}
