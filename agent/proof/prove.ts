import { create } from "@bufbuild/protobuf";
import { DEFAULT_FOLDER } from "../../shared/containerd/names.ts";
import {
  type Probe,
  type ProbeAttempt,
  type ProbeRegistriesRequest,
  ProbeRegistriesRequestSchema,
  type ProbeResult,
  ProbeResultSchema,
} from "../../shared/gen/kkctl/v1/proof_pb.ts";
import type { Image } from "../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { authorityOf } from "../../shared/registry/model.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { presentImages } from "../cri/client.ts";
import type { ReadContext } from "../resources/resource.ts";
import { NO_SETTINGS, type NodeRoute, type NodeSettings, nodeRoute, readNodeSettings } from "./node-settings.ts";
import { type Files, withPlannedFiles } from "./planned-files.ts";
import { Prober } from "./prober.ts";

/** All probes run side by side. */
export async function probeRegistries(request: ProbeRegistriesRequest, context: ReadContext): Promise<ProbeResult[]> {
  const { host, signal } = context;
  const { socket } = request;
  const images = request.probes.map(({ image }) => image).filter(Boolean);
  const present = host.confined ? [] : await presentImages(images, { signal, socket });
  const isSettled = ({ image, unlessPresent }: Probe): boolean => unlessPresent && present.includes(image);
  if (request.probes.every(isSettled)) return request.probes.map(() => create(ProbeResultSchema, { present: true }));

  const settings = socket ? NO_SETTINGS : await readNodeSettings(context, request.containerdVersion);
  const files = withPlannedFiles(host, request.plannedFiles);
  const prober = new Prober(request, settings, context);

  const run = async (probe: Probe): Promise<ProbeResult> => {
    const result = create(ProbeResultSchema, { present: present.includes(probe.image) });
    if (isSettled(probe)) return result;
    const image = probe.image ? parseImageRef(probe.image) : undefined;
    const own = image && !socket ? await ownRoute(probe, image, settings, files) : undefined;
    const route = own?.route ?? probe.route.map((endpoint) => ({ endpoint }));
    const verdict = await (image ? prober.pull(route, image, probe) : prober.ping(route));
    return { ...result, ...verdict, routedBy: own?.file ?? "" };
  };
  try {
    return await Promise.all(request.probes.map(run));
  } finally {
    await prober.close();
  }
}

/** What the hosts on the image's planned route do with a pull. */
export async function attemptsFor(
  { ref, route, network, socket }: Image,
  context: ReadContext,
): Promise<ProbeAttempt[]> {
  const request = create(ProbeRegistriesRequestSchema, { probes: [{ image: ref, route }], network, socket });
  const [result] = await probeRegistries(request, context);
  return result?.attempts ?? [];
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
