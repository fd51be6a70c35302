import { KkError } from "../../../shared/errors.ts";
import type { Blob } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type {
  AdoptedUpgrade,
  ControlPlane,
  KubeletRehearsal,
  Program,
  ReplacePrograms,
} from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG, COMPONENTS, KUBELET_FOLDER, PROGRAM_FOLDER, RECORDS } from "../../../shared/kubeadm.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import { flushDisks } from "../../host/mounts.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { formatYaml, parseYaml } from "../../system/kubernetes/formats.ts";
import { componentFlags, foundKubelet } from "../../system/kubernetes/found-node.ts";
import { KUBE_PROXY, type Pod, SYSTEM } from "../../system/kubernetes/objects.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { restartKubeProxies } from "./cluster-settings.ts";
import { KUBELET_FLAGS, keepOneKubeletFlag, kubeadm, withFields } from "./config.ts";
import { servedVersion } from "./running-pods.ts";
import { waitForStaticPod } from "./static-pods.ts";

const KUBELET_CONFIG = `${KUBELET_FOLDER}/config.yaml`;
const SAVED_KUBELET_CONFIG = `${RECORDS}/kubelet-config-before-upgrade.yaml`;
const KUBEADM_CONFIG_MAP = `${SYSTEM}/configmaps/kubeadm-config`;
const REHEARSAL_TIMEOUT_MS = 60_000;

/** The action that finds flags and feature gates that a release has dropped, while all of the old one still runs. */
export const kubeletRehearsal: Action<KubeletRehearsal> = {
  readOnly: true,
  guard: async ({ version }) => ({ summary: `try the node's settings on the kubelet ${version}` }),

  async run({ version, kubelet: blob }, context) {
    const { host, signal } = context;
    const { flags = {}, config } = await foundKubelet(context);
    // kubeadm takes the flags that it gave out of its file, when their time comes.
    const ofKubeadm = (await host.readText(KUBELET_FLAGS)) ?? "";
    const own = Object.entries(flags).filter(([name]) => !ofKubeadm.includes(`--${name}=`));
    const gates = {
      kubelet: [...Object.entries(config.featureGates ?? {}).map((pair) => pair.join("=")), flags["feature-gates"]],
      ...Object.fromEntries(
        Object.entries(await componentFlags(host))
          .filter(([component]) => component !== "etcd")
          .map(([component, found]) => [component, [found.flags["feature-gates"]]]),
      ),
    };
    await withProgram("kubelet", blob, context, async (kubelet) => {
      const tryOut = async (component: string, args: readonly string[], objection: RegExp): Promise<void> => {
        const { stderr } = await host.tryRun([kubelet, ...args], { signal, timeoutMs: REHEARSAL_TIMEOUT_MS });
        const reason = objection.exec(stderr)?.[1];
        if (!reason) return;
        throw new KkError({
          code: "change-refused",
          message: `${version} does not take the settings of this node's ${component}: ${reason}`,
          remedy:
            "Nothing has been upgraded here. Take the setting out where it is, and for a feature gate also in the cluster's ConfigMaps kubeadm-config, kubelet-config and kube-proxy. Then apply again.",
        });
      };
      const args = own.map(([name, value]) => `--${name}=${value}`);
      await tryOut("kubelet", ["--version", ...args], /failed to parse kubelet flag: (.*?)"?$/m);
      // All components know the same gates. The kubelet reads them first, and then stops at a file that cannot exist.
      for (const [component, list] of Object.entries(gates)) {
        const flag = `--feature-gates=${list.filter(Boolean).join()}`;
        await tryOut(component, [flag, "--config=/dev/null/none"], /failed to set feature gates[^:]*: (.*?)"?$/m);
      }
    });
  },
};

/** The action that runs `kubeadm upgrade` on an adopted node. kubeadm can run it again after any interruption. */
export const adoptedUpgrade: Action<AdoptedUpgrade> = {
  guard: async ({ version }) => ({ summary: `kubeadm upgrade to ${version}`, irreversible: true }),

  async run(spec, context) {
    const { host } = context;
    if (spec.clusterFieldsJson) await setClusterFields(JSON.parse(spec.clusterFieldsJson) as object, context);
    await keepOneKubeletFlag(spec.node, host);
    await keepingKubeletConfig(host, () =>
      withProgram("kubeadm", spec.kubeadm, context, (program) => kubeadm(spec.args, context, program)),
    );
    // kubeadm syncs nothing, and the kubelet's new version will say that this is done.
    await flushDisks(host);
    if (spec.controlPlane) await proveVersion(spec.controlPlane, spec.version, context);
    if (spec.kubeProxyImage) await upgradeKubeProxy(spec, context);
  },
};

/** The action that replaces programs where they are, in the order given. */
export const replacePrograms: Action<ReplacePrograms> = {
  async guard({ version, programs }, { host }) {
    const stale = await stalePrograms(programs, host);
    if (stale.length === 0) return undefined;
    const summary = `replace ${stale.map(({ path }) => path).join(", ")} with ${version}`;
    return { summary, restarts: stale.flatMap(({ restart }) => restart), irreversible: true };
  },

  async run({ programs }, context) {
    for (const { path, blob, restart } of await stalePrograms(programs, context.host)) {
      for (const unit of restart) await context.requestRestart(unit);
      await context.host.write(path, context.openBlob(required(blob, path)), { mode: 0o755 });
    }
  },
};

async function stalePrograms(programs: readonly Program[], host: ReadHost): Promise<Program[]> {
  const digests = await Promise.all(programs.map(({ path }) => host.digest(path)));
  return programs.filter(({ blob }, index) => blob?.digest !== digests[index]);
}

/** Lends a program that is not installed yet. It lies beside the others, as the agent's own folder may be `noexec`. */
async function withProgram(
  name: string,
  blob: Blob | undefined,
  { host, openBlob }: ActContext,
  use: (path: string) => Promise<void>,
): Promise<void> {
  const path = `${PROGRAM_FOLDER}/.kkctl-${name}`;
  await host.write(path, openBlob(required(blob, name)), { mode: 0o700 });
  try {
    await use(path);
  } finally {
    await host.remove(path);
  }
}

async function setClusterFields(fields: object, context: ActContext): Promise<void> {
  const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
  const map = await api.get<{ data?: { ClusterConfiguration?: string } }>(KUBEADM_CONFIG_MAP);
  const ClusterConfiguration = await withFields(map?.data?.ClusterConfiguration ?? "", "ClusterConfiguration", fields);
  await api.patch(KUBEADM_CONFIG_MAP, { data: { ClusterConfiguration } });
}

/**
 * kubeadm overwrites the kubelet's file with the cluster's copy, which would undo all that is particular to this node.
 * The saved file is on disk, so that it also comes back after a crash.
 */
async function keepingKubeletConfig(host: Host, upgrade: () => Promise<void>): Promise<void> {
  const before = (await host.readText(SAVED_KUBELET_CONFIG)) ?? (await host.readText(KUBELET_CONFIG));
  if (before === undefined) return upgrade();
  await host.write(SAVED_KUBELET_CONFIG, before, { mode: 0o600 });
  try {
    await upgrade();
  } finally {
    type Config = { containerRuntimeEndpoint?: string } | null;
    const [old] = await parseYaml<Config>(before);
    const [written] = await parseYaml<Config>((await host.readText(KUBELET_CONFIG)) ?? "");
    // From 1.34, kubeadm moves this setting here from the kubelet's flags.
    const { containerRuntimeEndpoint } = written ?? {};
    const hasMoved = containerRuntimeEndpoint && containerRuntimeEndpoint !== old?.containerRuntimeEndpoint;
    await host.write(KUBELET_CONFIG, hasMoved ? await formatYaml({ ...old, containerRuntimeEndpoint }) : before);
    await host.remove(SAVED_KUBELET_CONFIG);
  }
}

async function proveVersion(controlPlane: ControlPlane, version: string, context: ActContext): Promise<void> {
  for (const component of COMPONENTS) await waitForStaticPod(component, controlPlane, context);
  const served = await servedVersion(controlPlane, context);
  if (served !== version) {
    throw new KkError({
      code: "cluster-not-ready",
      message: `the API server is ${served}, and its image's tag says ${version}`,
      remedy: "Mend the image in the registry, remove it from the node, and apply again.",
    });
  }
}

/** Changes only kube-proxy's image, as kubeadm would make its whole DaemonSet anew. It may be newer than no API server. */
async function upgradeKubeProxy({ version, kubeProxyImage }: AdoptedUpgrade, context: ActContext): Promise<void> {
  const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
  const servers = await api.list<Pod>(`${SYSTEM}/pods`, { labelSelector: "component=kube-apiserver" });
  if (!servers.every(({ spec }) => spec.containers[0]?.image?.endsWith(`:${version}`))) return;
  const [proxy, ...others] =
    (await api.get<{ spec: { template: Pod } }>(KUBE_PROXY))?.spec.template.spec.containers ?? [];
  const containers = [{ ...proxy, image: kubeProxyImage }, ...others];
  await api.patch(KUBE_PROXY, { spec: { template: { spec: { containers } } } });
  await restartKubeProxies(api, context);
}
