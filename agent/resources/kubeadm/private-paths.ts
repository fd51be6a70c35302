import type { PrivatePaths } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { ReadHost } from "../../host/host.ts";
import type { Action } from "../resource.ts";

/** The action that closes kubeadm's own files and folders to all but their owner. */
export const privatePaths: Action<PrivatePaths> = {
  async guard({ paths }, { host }) {
    const open = await openAmong(paths, host);
    return open.length > 0 ? { summary: `close ${open.join(" and ")} to other users` } : undefined;
  },

  async run({ paths }, { host, signal }) {
    for (const path of await openAmong(paths, host)) {
      await host.run(["chmod", "go=", await host.realPath(path)], { signal });
    }
  },
};

async function openAmong(paths: readonly string[], host: ReadHost): Promise<string[]> {
  const found = await Promise.all(paths.map((path) => host.stat(path)));
  return paths.filter((_, index) => (found[index]?.mode ?? 0) & 0o077);
}
