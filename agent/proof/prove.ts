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
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import type { Image } from "../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { networkOptions } from "../../shared/registry/client.ts";
import { apiRootOf, authorityOf } from "../../shared/registry/model.ts";
import type { Outcome } from "../../shared/registry/probe.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { presentImages } from "../cri/client.ts";
import type { ReadContext } from "../resources/resource.ts";
import {
  NO_SETTINGS,
  type NodeRoute,
  type NodeSettings,
  nodeRoute,
  readNodeSettings,
  withNodeLogin,
} from "./node-settings.ts";
import { type Files, withPlannedFiles } from "./planned-files.ts";
import { Prober } from "./prober.ts";

/** How long a mirror may be silent before the later ones are asked too, so that their time-outs do not add up. */
const HEAD_START_MS = 500;

/** All probes run side by side. The last host of a route, which may be an upstream, is asked only if a pull would. */
export async function probeRegistries(request: ProbeRegistriesRequest, context: ReadContext): Promise<ProbeResult[]> {
  const { host, signal } = context;
  const { socket } = request;
  const images = request.probes.map(({ image }) => image).filter(Boolean);
  const present = host.confined ? [] : await presentImages(images, { signal, socket });
  const isSettled = ({ image, unlessPresent }: Probe): boolean => unlessPresent && present.includes(image);
  if (request.probes.every(isSettled)) return request.probes.map(() => create(ProbeResultSchema, { present: true }));

  const settings = socket ? NO_SETTINGS : await readNodeSettings(context, request.containerdVersion);
  const files = withPlannedFiles(host, request.plannedFiles);
  const planned = request.network ? networkOptions(request.network) : {};
  const done = new AbortController();
  const asking = AbortSignal.any([signal, done.signal]);
  const prober = new Prober(host, { ...planned, proxy: planned.proxy ?? settings.proxy }, asking);

  const run = async (probe: Probe): Promise<ProbeResult> => {
    const result = create(ProbeResultSchema, { present: present.includes(probe.image) });
    if (isSettled(probe)) return result;
    const image = probe.image ? parseImageRef(probe.image) : undefined;
    const own = image && !socket ? await ownRoute(probe, image, settings, files) : undefined;
    result.routedBy = own?.file ?? "";
    const route = own?.route ?? probe.route;
    const answers = new Map<RegistryEndpoint, Promise<Outcome>>();
    const ask = (endpoint: RegistryEndpoint): Promise<Outcome> => {
      const dropped = request.droppedLogins.includes(endpoint.authority);
      const answer =
        answers.get(endpoint) ??
        prober.probe(dropped ? endpoint : withNodeLogin(endpoint, settings), image, probe.known);
      answers.set(endpoint, answer);
      return answer;
    };
    for (const endpoint of route) {
      const timer = setTimeout(() => void Promise.allSettled(route.slice(0, -1).map(ask)), HEAD_START_MS);
      const outcome = await ask(endpoint).finally(() => clearTimeout(timer));
      result.attempts.push(create(ProbeAttemptSchema, { url: apiRootOf(endpoint), ...outcome }));
      // Once a host has resolved the tag, containerd looks no further for another platform.
      if (!outcome.cause || outcome.cause === "image-no-platform") break;
    }
    return result;
  };
  try {
    return await Promise.all(request.probes.map(run));
  } finally {
    done.abort();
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
  host: Files,
): Promise<NodeRoute | undefined> {
  if (!nodeMayRoute) return undefined;
  const upstream = `https://${authorityOf(registry)}`;
  const exact = await nodeRoute(host, settings, formatHostPort(registry), upstream);
  return exact ?? (unplanned ? nodeRoute(host, settings, DEFAULT_FOLDER, upstream) : undefined);
}
