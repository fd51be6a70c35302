import { create } from "@bufbuild/protobuf";
import { BACKED_UP_FILES } from "../../../shared/backup/names.ts";
import type { KubeadmRestore } from "../../../shared/gen/kkctl/v1/backup_pb.ts";
import { EtcdSwapSchema } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { PKI } from "../../../shared/kubeadm.ts";
import { etcdSwap, etcdUnpack } from "../etcd/restore.ts";
import { kubeadmWith, phasesToSkip, recordApplied } from "../kubeadm/config.ts";
import { unlessJoined, withJoinRecord } from "../kubeadm/join.ts";
import { type Action, required } from "../resource.ts";

/** The action that starts a lost cluster again. `kubeadm init` keeps the CAs and the data of etcd that it finds. */
export const kubeadmRestore: Action<KubeadmRestore> = {
  guard: ({ init }, context) => unlessJoined("restore the cluster from the backup", init?.reset, context),

  run(spec, context) {
    const [init, unpack] = [required(spec.init, "the cluster's settings"), required(spec.unpack, "a snapshot")];
    const enter = async (): Promise<void> => {
      const config = init.cluster?.config ?? "";
      // kubeadm's checks want etcd's folder empty, so they come before the data.
      if ((await phasesToSkip(config, context)).length === 0)
        await kubeadmWith(config, ["init", "phase", "preflight"], context);
      for (const name of BACKED_UP_FILES) {
        const content = spec.pki[name];
        if (content)
          await context.host.write(`${PKI}/${name}`, content, { mode: /\.(crt|pub)$/.test(name) ? 0o644 : 0o600 });
      }
      await etcdUnpack.run(unpack, context);
      await etcdSwap.run(create(EtcdSwapSchema, { dataDir: unpack.dataDir }), context);
      await kubeadmWith(config, ["init", "--skip-token-print", "--skip-phases=preflight"], context);
      // The snapshot's record of the cluster's settings stays, so that a later step restarts what has the old endpoint.
      await recordApplied(required(init.controlPlane, "a control plane").config, context.host, context.host);
    };
    return withJoinRecord(required(init.reset, "what to reset"), context, enter, unpack.snapshot?.digest);
  },
};
