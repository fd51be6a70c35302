import { manifestOf } from "../../../shared/kubeadm.ts";
import { ETCD_UNIT } from "../../../shared/product.ts";
import type { Host } from "../../host/host.ts";

/** From the member's unit or static pod, so that it is known while etcd is down too. */
export async function etcdVersion(host: Host): Promise<string | undefined> {
  const [unit = "", manifest = ""] = await Promise.all([
    host.readText(`/etc/systemd/system/${ETCD_UNIT}`),
    host.readText(manifestOf("etcd")),
  ]);
  const release =
    /^ExecStart=\S*\/etcd-v(\d+\.\d+\.\d+)/m.exec(unit) ?? /^\s*image: \S+:v?(\d+\.\d+\.\d+)[^\s/]*$/m.exec(manifest);
  return release ? `v${release[1]}` : undefined;
}
