import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import type { EtcdSwap, EtcdUnpack, StopControlPlane } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { COMPONENTS, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { tarMember } from "../../../shared/tar-member.ts";
import { stopPods } from "../../system/cri/pods.ts";
import { isDocker, podRuntime } from "../../system/docker.ts";
import { dataPaths } from "../../system/etcd.ts";
import { runJob } from "../../system/systemd.ts";
import { type Action, required } from "../resource.ts";

// This program is not put beside the data, whose disk may be mounted noexec.
const RESTORE_PROGRAM = "/usr/local/lib/kkctl-etcd-restore";

/** The action that unpacks a snapshot beside a member's data. */
export const etcdUnpack: Action<EtcdUnpack> = {
  guard: async () => ({ summary: "unpack the snapshot" }),

  async run({ snapshot, dataDir, argv, image, release }, { host, signal, log, openBlob }) {
    const { staging } = dataPaths(dataDir);
    const file = `${staging}/snapshot.db`;
    await host.removeTree(staging);
    await host.makeFolder(staging, 0o700);
    await host.write(file, openBlob(required(snapshot, "a snapshot")), { mode: 0o600 });
    const mount = `type=bind,src=${staging},dst=${staging},options=rbind:rw`;
    const container = isDocker(await podRuntime({ host, signal }))
      ? ["docker", "run", "--rm", "--network=none", "--entrypoint=", `--volume=${staging}:${staging}`, image]
      : ["ctr", "-n", "k8s.io", "run", "--rm", "--mount", mount, image, `kkctl-restore-${randomUUID()}`];
    try {
      const [program = "", ...args] = argv;
      if (release) {
        const member = tarMember(openBlob(release), new RegExp(`(^|/)${program}$`));
        await host.write(RESTORE_PROGRAM, Readable.from(member), { mode: 0o700 });
      }
      const restore = [release ? RESTORE_PROGRAM : program, ...args, file, `--data-dir=${staging}/data`];
      await host.run(image === "" ? restore : [...container, ...restore], {
        signal,
        onLine: log,
        timeoutMs: 30 * 60_000,
      });
    } finally {
      await host.remove(file);
      await host.remove(RESTORE_PROGRAM);
    }
  },
};

/** The action that stops the kubelet and the control plane's pods before a restore. */
export const stopControlPlane: Action<StopControlPlane> = {
  guard: async () => ({ summary: "stop the control plane" }),

  async run(_, context) {
    await runJob("stop", KUBELET_UNIT, context);
    const isControlPlanes = ({
      metadata,
      labels,
    }: {
      metadata?: { namespace: string };
      labels: Record<string, string>;
    }): boolean => metadata?.namespace === "kube-system" && COMPONENTS.some((name) => name === labels.component);
    await stopPods(isControlPlanes, await podRuntime(context));
  },
};

/** The action that puts an unpacked snapshot in place of a member's data, and keeps the old data. */
export const etcdSwap: Action<EtcdSwap> = {
  guard: async ({ dataDir }, { host }) =>
    (await host.stat(`${dataPaths(dataDir).staging}/data/member`))
      ? { summary: "put the snapshot's data in place" }
      : undefined,

  async run({ dataDir }, { host, signal }) {
    const { member, kept, staging } = dataPaths(dataDir);
    if (await host.stat(member)) {
      await host.removeTree(kept);
      await host.run(["mv", "-T", member, kept], { signal });
    }
    await host.run(["mv", "-T", `${staging}/data/member`, member], { signal });
    await host.removeTree(staging);
  },
};
