import { toBinary } from "@bufbuild/protobuf";
import { nameImage } from "../../../plan/model/image-names.ts";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { memoised } from "../../../shared/collections.ts";
import { type HostsEntry, PLANNED_MARK, renderHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import {
  CONFIG_STEP,
  CONTAINERD_UNIT,
  DEFAULT_FOLDER,
  DROP_IN_FOLDER,
  HOSTS_FOLDER,
  PROXY_DROP_IN,
  sparesContainers,
} from "../../../shared/containerd/names.ts";
import { type Step, StepSchema } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ANY_REGISTRY, type Hop, hasLogin, plannedRoutes, urlOf } from "../../../shared/registry/model.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { formatVersion, type Version } from "../../../shared/values/version.ts";
import { cniBinDir } from "../../cluster/prerequisites.ts";
import type { Plan } from "../../core/plan.ts";
import { fileStep, serviceStep, step } from "../../core/steps.ts";
import type { Target } from "../../core/target.ts";
import { proxySteps } from "../../registry/proxy-steps.ts";
import { tlsFileSteps, tlsPaths } from "../../registry/tls-files.ts";
import { containerdRelease, type Installation, installationOf, installSteps, isMasked } from "./install.ts";

const PROXY_FILE = "/etc/containerd/kkctl-proxy.env";

/** The steps of `hostsFileSteps` by plan and release. They are cached, as they are the same for most nodes. */
const hostsFileCache = new WeakMap<Plan, Map<string, readonly Step[]>>();

export function containerdSteps(target: Target): Step[] {
  const installation = installationOf(target);
  const earlier = [
    ...killModeSteps(target),
    ...installSteps(installation, target),
    ...hostsFileSteps(target.plan, target.resolved.containerd ?? containerdRelease(target)),
    ...proxySteps(target, { dropIn: PROXY_DROP_IN, secretFile: PROXY_FILE, restart: [CONTAINERD_UNIT] }),
  ];
  return [...earlier, configStep(installation, earlier, target), serviceStep(CONTAINERD_UNIT, true)];
}

/** A registry's folder under certs.d. */
export function folderOf(registry: string): string {
  return registry === ANY_REGISTRY ? DEFAULT_FOLDER : registry;
}

/** Steps that write each hosts.toml and its certificates. containerd reads these at each pull, so none restarts it. */
export function hostsFileSteps(plan: Plan, release: Version): readonly Step[] {
  const byRelease = memoised(hostsFileCache, plan, () => new Map<string, readonly Step[]>());
  return memoised(byRelease, formatVersion(release), () => compileHostsFiles(plan, release));
}

function configStep(installation: Installation, earlier: readonly Step[], target: Target): Step {
  const { plan } = target;
  const { containerd, kubernetes } = plan.spec;
  const routes = plannedRoutes(plan.registryModel());
  // A login that only exports use stays off the nodes.
  const contacted = new Map([...routes.values()].flat().map(({ endpoint }) => [endpoint.authority, endpoint]));
  const logins = [...contacted.values()]
    .filter(hasLogin)
    .map(({ authority, username, password, identityToken }) => ({ authority, username, password, identityToken }));
  const value = {
    ...(!plan.distribution?.keepsRuntime?.(target) && {
      sandboxImage: sandboxImageOf(target),
      systemdCgroup: kubernetes && kubernetes.kubelet.config.cgroupDriver !== "cgroupfs",
      cniBinDir: kubernetes && cniBinDir(target),
    }),
    dataDir: containerd?.dataDir,
    logins,
    settingsJson: JSON.stringify(containerd?.config ?? {}),
    plannedRegistries: [...routes.keys()].map(folderOf),
    version: installation.source === "upstream" ? installation.version : "",
    restartingSteps: digestOfRestarting(earlier),
    mustExist: installation.source === "existing" && !isMasked(target),
  };
  return step(CONFIG_STEP, { case: "containerd", value }, { source: plan.locate("containerd") });
}

function digestOfRestarting(steps: readonly Step[]): string {
  const restarting = steps.filter(({ restart }) => restart.length > 0);
  if (restarting.length === 0) return "";
  return digestOf(Buffer.concat(restarting.map((one) => toBinary(StepSchema, { ...one, source: undefined }))));
}

function sandboxImageOf(target: Target): string | undefined {
  const { spec, distribution } = target.plan;
  const { containerd, images } = spec;
  if (distribution) return distribution.sandboxImage?.(target);
  return containerd?.sandboxImage && formatImageRef(nameImage(containerd.sandboxImage, images));
}

/** A drop-in for a unit that would take its containers down with it. It needs only a reload of systemd. */
function killModeSteps({ facts }: Target): Step[] {
  const dropIn = fileStep(`${DROP_IN_FOLDER}/kkctl-kill-mode.conf`, "[Service]\nKillMode=process\n");
  const found = facts.containerd?.killMode;
  return facts.owned.includes(dropIn.id) || (found && !sparesContainers(found)) ? [dropIn] : [];
}

function compileHostsFiles(plan: Plan, release: Version): Step[] {
  const model = plan.registryModel();
  const routes = [...plannedRoutes(model)].map(([registry, hops]) => {
    const thenUpstream = registry === ANY_REGISTRY && !model.offline;
    const text = PLANNED_MARK + renderHostsToml(hops.map(entryOf), { release, thenUpstream });
    const source = hops[0]?.mirror ?? hops[0]?.entry?.source;
    return fileStep(`${HOSTS_FOLDER}/${folderOf(registry)}/hosts.toml`, text, { source });
  });
  return [...tlsFileSteps(model, HOSTS_FOLDER), ...routes];
}

function entryOf({ endpoint, host, mirror }: Hop): HostsEntry {
  return {
    url: urlOf(endpoint),
    mirror: mirror !== undefined,
    overridePath: endpoint.prefix !== "",
    skipVerify: endpoint.skipVerify,
    ...tlsPaths(endpoint, host, HOSTS_FOLDER),
  };
}
