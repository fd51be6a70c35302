import { toBinary } from "@bufbuild/protobuf";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { CONFIG_STEP, CONTAINERD_UNIT } from "../../../shared/containerd/names.ts";
import { type Step, StepSchema } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { hasLogin, plannedRoutes } from "../../../shared/registry/model.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { isAdopted } from "../adoption/scope.ts";
import { kubeadmImageSettings, nameImage } from "../images/index.ts";
import { cniBinDir } from "../kubernetes/cni.ts";
import { registryModel } from "../registry/index.ts";
import { serviceStep, step } from "../steps.ts";
import type { Target } from "../target.ts";
import { killModeSteps, proxySteps } from "./drop-ins.ts";
import { folderOf, hostsFileSteps } from "./hosts-files.ts";
import { containerdRelease, type Installation, installationOf, installSteps, isMasked } from "./install.ts";
import { managesContainerd } from "./scope.ts";

export function containerdSteps(target: Target): Step[] {
  if (!managesContainerd(target.plan, target.node)) return [];
  const installation = installationOf(target);
  const earlier = [
    ...killModeSteps(target),
    ...installSteps(installation, target),
    ...hostsFileSteps(target.plan, target.resolved.containerd ?? containerdRelease(target)),
    ...proxySteps(target),
  ];
  return [...earlier, configStep(installation, earlier, target), serviceStep(CONTAINERD_UNIT, true)];
}

function configStep(installation: Installation, earlier: readonly Step[], target: Target): Step {
  const { plan } = target;
  const { containerd, kubernetes } = plan.spec;
  const routes = plannedRoutes(registryModel(plan));
  // A login that only exports use stays off the nodes.
  const contacted = new Map([...routes.values()].flat().map(({ endpoint }) => [endpoint.authority, endpoint]));
  const logins = [...contacted.values()]
    .filter(hasLogin)
    .map(({ authority, username, password, identityToken }) => ({ authority, username, password, identityToken }));
  const value = {
    // An adopted node's kubelet and network plugin rely on what it has.
    ...(!(plan.adopted && isAdopted(target)) && {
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

function sandboxImageOf({ plan, resolved }: Target): string | undefined {
  const { kubernetes, containerd, images } = plan.spec;
  if (kubernetes) return kubeadmImageSettings(plan, resolved).pause;
  return containerd?.sandboxImage && formatImageRef(nameImage(containerd.sandboxImage, images));
}
