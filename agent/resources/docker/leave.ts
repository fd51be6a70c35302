import { CONTAINERD_SOCKET, CRI_ENDPOINT } from "../../../shared/containerd/names.ts";
import { DOCKER_SOCKET, DOCKER_UNIT } from "../../../shared/docker/names.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { CopyDockerImages, LeaveDocker } from "../../../shared/gen/kkctl/v1/docker_pb.ts";
import { parseObject } from "../../../shared/json.ts";
import { KUBELET_FOLDER, KUBELET_KUBECONFIG, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { parseImageRef, storedName } from "../../../shared/registry/reference.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { criReady, presentImages } from "../../system/cri/client.ts";
import { removeAllPods } from "../../system/cri/pods.ts";
import { dockerContainers, dockerImage, KIND_LABEL, readDockerUnit, runDocker } from "../../system/docker.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { NODES, type Node } from "../../system/kubernetes/objects.ts";
import { runJob } from "../../system/systemd.ts";
import { waitUntil } from "../../system/wait.ts";
import { unpackFlags } from "../imported-image/index.ts";
import type { ActContext, Action } from "../resource.ts";

const FLAGS_FILE = `${KUBELET_FOLDER}/kubeadm-flags.env`;
/** The flags that choose the runtime, and those that only the kubelet's shim for Docker takes. */
const DOCKER_FLAG =
  /^--(container-runtime(-endpoint)?|image-service-endpoint|network-plugin(-mtu)?|cni-(bin|conf|cache)-dir|docker-endpoint|image-pull-progress-deadline)=/;
const SOCKET_ANNOTATION = "kubeadm.alpha.kubernetes.io/cri-socket";
/** Where the shim and cri-dockerd record how each sandbox was put on the network. */
const CNI_RESULTS = "/var/lib/cni/cache/results";
const COPY_FOLDER = "/var/lib/kkctl-image-copy";
const COPY_TIMEOUT_MS = 30 * 60_000;
const WAIT_MS = 120_000;

/** The action that gives containerd the images of the node's pods, so that none depends on a pull after the move. */
export const copyDockerImages: Action<CopyDockerImages> = {
  async guard(_, context) {
    const { length } = await lackingImages(context);
    return length > 0 ? { summary: `copy ${length} of the pods' images from Docker to containerd` } : undefined;
  },

  async run(_, context) {
    const { host, signal, log } = context;
    const options = { signal, timeoutMs: COPY_TIMEOUT_MS };
    const file = `${COPY_FOLDER}/image.tar`;
    const ctr = ["ctr", "--address", CONTAINERD_SOCKET, "--namespace", "k8s.io", "images", "import"];
    const flags = await unpackFlags(context);
    await host.makePrivateFolder(COPY_FOLDER);
    try {
      for (const name of await lackingImages(context)) {
        log(`copying ${name}`);
        await runDocker(["save", "--output", file, name], host, options);
        await host.run([...ctr, ...flags, file], options);
      }
    } finally {
      await host.removeTree(COPY_FOLDER);
    }
  },
};

async function lackingImages({ host, signal }: ReadContext): Promise<string[]> {
  if (!(await readDockerUnit(host)).active) return [];
  const ids = new Set((await dockerContainers([KIND_LABEL], signal, true)).map(({ ImageID }) => ImageID));
  const images = await Promise.all([...ids].map((id) => dockerImage(id, signal)));
  const names = images.flatMap((image) => image?.RepoTags ?? []).map((tag) => storedName(parseImageRef(tag)));
  const present = await presentImages(names, { signal });
  return names.filter((name) => !present.includes(name));
}

/** The action that moves a node's kubelet from Docker to containerd. Each part can be done again. */
export const leaveDocker: Action<LeaveDocker> = {
  async guard({ kubeletFlags }, { host }) {
    if (kubeletFlags.length > 0) await movedFlags(kubeletFlags, host);
    return { summary: "end the node's pods in Docker, and start its kubelet on containerd" };
  },

  async run({ node, cniBinDir, kubeletFlags, timeoutSeconds }, context) {
    const { host, signal, log } = context;
    await criReady({ signal, waitMs: WAIT_MS });
    await runJob("stop", KUBELET_UNIT, context);
    if (kubeletFlags.length > 0) await host.write(FLAGS_FILE, await movedFlags(kubeletFlags, host));
    // With live-restore, pods outlive a Docker that has stopped.
    await runJob("start", DOCKER_UNIT, context);
    await leaveNetwork(cniBinDir, context);
    await removeAllPods({ signal, log, socket: DOCKER_SOCKET });
    // The restart that the kubelet's new unit is owed is settled while it is still stopped.
    await context.restartIfRequested(KUBELET_UNIT);
    await runJob("start", KUBELET_UNIT, context);

    const api = await KubeApi.open(context, KUBELET_KUBECONFIG);
    const remedy = "See `journalctl -u kubelet` on the node, and apply again.";
    await waitUntil(
      { ...context, what: "the kubelet to report containerd", remedy, seconds: timeoutSeconds },
      async () => {
        const runtime = (await api.get<Node>(`${NODES}/${node}`))?.status.nodeInfo?.containerRuntimeVersion;
        if (!runtime?.startsWith("containerd:")) return `it reports ${runtime}`;
        // kubeadm takes the socket from here when it upgrades the node.
        await api.patch(`${NODES}/${node}`, { metadata: { annotations: { [SOCKET_ANNOTATION]: CRI_ENDPOINT } } });
        return undefined;
      },
    );
  },
};

/** The text of kubeadm's file of flags, with these in place of Docker's. */
async function movedFlags(flags: readonly string[], host: ReadHost): Promise<string> {
  const text = (await host.readText(FLAGS_FILE)) ?? "";
  const line = /^KUBELET_KUBEADM_ARGS="(.*)"$/m;
  const present = line.exec(text)?.[1];
  if (present === undefined) {
    const message = `the kubelet's flags are not in ${FLAGS_FILE}, so kkctl cannot move it to containerd`;
    throw new KkError({ code: "change-refused", message, remedy: "Drain the node, and move it by hand." });
  }
  const kept = present.split(/\s+/).filter((flag) => flag !== "" && !DOCKER_FLAG.test(flag));
  return text.replace(line, () => `KUBELET_KUBEADM_ARGS="${[...kept, ...flags].join(" ")}"`);
}

/** One entry of a CNI network's configuration. */
interface Plugin {
  readonly type: string;
  readonly capabilities?: Readonly<Record<string, boolean>>;
}

/** What libcni keeps of a sandbox's place on a network. */
interface Attachment {
  readonly containerId?: string;
  readonly ifName?: string;
  /** The network's configuration, in base64. */
  readonly config?: string;
  readonly cniArgs?: readonly (readonly string[])[];
  readonly capabilityArgs?: object;
  readonly result?: object;
}

/**
 * Takes the sandboxes off the pod network, which frees their addresses and their host ports. The shim that would do so
 * has stopped with the kubelet.
 */
async function leaveNetwork(binDir: string, { host, signal, log }: ActContext): Promise<void> {
  const sandboxes = (await dockerContainers([`${KIND_LABEL}=podsandbox`], signal, true)).map(({ Id }) => Id);
  for (const name of await host.list(CNI_RESULTS)) {
    const path = `${CNI_RESULTS}/${name}`;
    const attachment: Attachment = parseObject((await host.readText(path)) ?? "");
    const { containerId = "", ifName = "", config = "", cniArgs = [], capabilityArgs, result } = attachment;
    if (!sandboxes.includes(containerId)) continue;
    const network = parseObject(Buffer.from(config, "base64").toString());
    const env = {
      ...{ CNI_COMMAND: "DEL", CNI_CONTAINERID: containerId, CNI_IFNAME: ifName, CNI_PATH: binDir },
      CNI_ARGS: cniArgs.map((pair) => pair.join("=")).join(";"),
    };
    const common = { name: network.name, cniVersion: network.cniVersion, prevResult: result };
    for (const plugin of ((network.plugins ?? [network]) as Plugin[]).toReversed()) {
      if (plugin.type === "loopback") continue;
      const asked = Object.entries(capabilityArgs ?? {}).filter(([name]) => plugin.capabilities?.[name]);
      const input = JSON.stringify({ ...plugin, ...common, runtimeConfig: Object.fromEntries(asked) });
      await host
        .run([`${binDir}/${plugin.type}`], { env, input, signal, timeoutMs: WAIT_MS })
        .catch((caught: unknown) => {
          signal.throwIfAborted();
          log(`the pod ${containerId} may keep its address: ${messageOf(caught)}`);
        });
    }
    await host.remove(path);
  }
}
