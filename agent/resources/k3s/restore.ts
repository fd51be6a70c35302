import type { K3sRestore } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import { K3S_BINARY, K3S_ENTRY_FILE } from "../../../shared/k3s.ts";
import type { Action } from "../resource.ts";
import { DATABASE } from "./node.ts";

const SNAPSHOT = `${DATABASE}/kkctl-restore.db`;
const TIMEOUT_MS = 30 * 60_000;

/** The action that restores k3s's etcd on one server, or sets the data aside on the others. */
export const k3sRestore: Action<K3sRestore> = {
  guard: async ({ snapshot }) => ({ summary: snapshot ? "restore etcd" : "set this member's etcd data aside" }),

  async run({ snapshot, config }, { host, signal, log, openBlob }) {
    // k3s refuses to restore while it has a server to join.
    await host.write(K3S_ENTRY_FILE, config, { mode: 0o600 });
    if (!snapshot) {
      const data = `${DATABASE}/etcd`;
      if (await host.stat(data)) await host.run(["mv", data, `${data}-old-${Date.now()}`], { signal });
      return;
    }
    await host.write(SNAPSHOT, openBlob(snapshot), { mode: 0o600 });
    try {
      // With S3 set in config.yaml, k3s would take the path for the name of an object there.
      const flags = ["--cluster-reset", "--etcd-s3=false", `--cluster-reset-restore-path=${SNAPSHOT}`];
      await host.run([K3S_BINARY, "server", ...flags], { signal, timeoutMs: TIMEOUT_MS, onLine: log });
    } finally {
      await host.remove(SNAPSHOT);
    }
  },
};
