import { create } from "@bufbuild/protobuf";
import { DEFAULT_FOLDER } from "../../shared/containerd/names.ts";
import {
  type Probe,
  ProbeAttemptSchema,
  type ProbeRegistriesRequest,
  ProbeRegistriesRequestSchema,
  type ProbeResult,
  ProbeResultSchema,
} from "../../shared/gen/kkctl/v1/proof_pb.ts";
import type { Image } from "../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { networkOptions } from "../../shared/registry/client.ts";
import { apiRootOf, authorityOf } from "../../shared/registry/model.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { presentImages } from "../cri/client.ts";
import type { ReadContext } from "../resources/resource.ts";
import { type NodeRoute, type NodeSettings, nodeRoute, readNodeSettings, withNodeLogin } from "./node-settings.ts";
import { Prober } from "./prober.ts";

/** All probes run side by side; the hosts of one route are tried in turn, so an upstream is asked only if a pull would. */
export async function probeRegistries(request: ProbeRegistriesRequest, context: ReadContext): Promise<ProbeResult[]> {
  const { host, signal } = context;
  const { socket } = request;
  const images = request.probes.map(({ image }) => image).filter(Boolean);
  const present = host.confined ? [] : await presentImages(images, { signal, socket });
  const isSettled = ({ image, unlessPresent }: Probe): boolean => unlessPresent && present.includes(image);
  if (request.probes.every(isSettled)) return request.probes.map(() => create(ProbeResultSchema, { present: true }));

  const settings: NodeSettings = socket ? { config: {}, configPath: "" } : await readNodeSettings(host);
  const planned = request.network ? networkOptions(request.network) : {};
  const prober = new Prober(host, { ...planned, proxy: planned.proxy ?? settings.proxy }, signal);

  const run = async (probe: Probe): Promise<ProbeResult> => {
    const result = create(ProbeResultSchema, { present: present.includes(probe.image) });
    if (isSettled(probe)) return result;
    const image = probe.image ? parseImageRef(probe.image) : undefined;
    const own = image && !socket ? await ownRoute(probe, image, settings, context) : undefined;
    result.routedBy = own?.file ?? "";
    for (const endpoint of own?.route ?? probe.route) {
      const dropped = request.droppedLogins.includes(endpoint.authority);
      const fault = await prober.probe(dropped ? endpoint : withNodeLogin(endpoint, settings), image);
      result.attempts.push(create(ProbeAttemptSchema, { url: apiRootOf(endpoint), ...fault }));
      // Once a host has resolved the tag, containerd looks no further for another platform.
      if (!fault || fault.cause === "image-no-platform") break;
    }
    return result;
  };
  try {
    return await Promise.all(request.probes.map(run));
  } finally {
    await prober.close();
  }
}

/** Whether a host on the image's planned route has it. */
export async function isServed({ ref, route, network, socket }: Image, context: ReadContext): Promise<boolean> {
  const request = create(ProbeRegistriesRequestSchema, { probes: [{ image: ref, route }], network, socket });
  const [result] = await probeRegistries(request, context);
  return result?.attempts.at(-1)?.cause === "";
}

async function ownRoute(
  { nodeMayRoute, unplanned }: Probe,
  { registry }: ImageRef,
  settings: NodeSettings,
  { host }: ReadContext,
): Promise<NodeRoute | undefined> {
  if (!nodeMayRoute) return undefined;
  const upstream = `https://${authorityOf(registry)}`;
  const exact = await nodeRoute(host, settings, formatHostPort(registry), upstream);
  return exact ?? (unplanned ? nodeRoute(host, settings, DEFAULT_FOLDER, upstream) : undefined);
}
