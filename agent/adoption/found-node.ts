import { X509Certificate } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { type FoundNode, FoundNodeSchema } from "../../shared/gen/kkctl/v1/adoption_pb.ts";
import { COMPONENTS, KUBELET_KUBECONFIG, KUBELET_UNIT, manifestOf, PKI } from "../../shared/kubeadm.ts";
import type { Host } from "../host/host.ts";
import { coversName } from "../kubernetes/ca.ts";
import { type Flags, parseFlags } from "../kubernetes/flags.ts";
import { readKubeconfig } from "../kubernetes/kubeconfig.ts";
import { parseYaml } from "../kubernetes/yaml.ts";
import type { ReadContext } from "../resources/resource.ts";

const CNI_FOLDER = "/etc/cni/net.d";

/** From what runs, and not from a tool's own files: each installer keeps those somewhere else. */
export async function describeNode(names: readonly string[], context: ReadContext): Promise<FoundNode> {
  const { host } = context;
  const kubelet = await kubeletFlags(context);
  const [config] = await parseYaml((kubelet?.config && (await host.readText(kubelet.config))) || "{}");
  const { certificatePem } = await readKubeconfig(host, KUBELET_KUBECONFIG);
  const serving = await host.read(`${PKI}/apiserver.crt`);
  return create(FoundNodeSchema, {
    name: certificatePem && /^CN=system:node:(.*)$/m.exec(new X509Certificate(certificatePem).subject)?.[1],
    kubelet: kubelet && { flags: kubelet },
    kubeletConfigJson: JSON.stringify(config ?? {}),
    components: await componentFlags(host),
    servedNames: serving && names.filter((name) => coversName(new X509Certificate(serving), name)),
    cniTypes: await cniTypes(host),
  });
}

async function kubeletFlags({ host, signal }: ReadContext): Promise<Flags | undefined> {
  const argv = ["systemctl", "show", "--property=MainPID", KUBELET_UNIT];
  const pid = /=([1-9]\d*)/.exec((await host.tryRun(argv, { signal, timeoutMs: 60_000 })).stdout)?.[1];
  const line = pid && (await host.readText(`/proc/${pid}/cmdline`));
  return line ? parseFlags(line.split("\0")) : undefined;
}

async function componentFlags(host: Host): Promise<Record<string, { flags: Flags }>> {
  type Manifest = { spec?: { containers?: { command?: string[]; args?: string[] }[] } } | null;
  const found: Record<string, { flags: Flags }> = {};
  for (const component of COMPONENTS) {
    const [manifest] = await parseYaml<Manifest>((await host.readText(manifestOf(component))) ?? "");
    const [container] = manifest?.spec?.containers ?? [];
    if (container) found[component] = { flags: parseFlags([container.command ?? [], container.args ?? []].flat()) };
  }
  return found;
}

async function cniTypes(host: Host): Promise<string[]> {
  const names = (await host.list(CNI_FOLDER)).filter((name) => /\.(conf|conflist|json)$/.test(name));
  const texts = await Promise.all(names.map((name) => host.readText(`${CNI_FOLDER}/${name}`)));
  return [...texts.join().matchAll(/"type"\s*:\s*"([^"]+)"/g)].flatMap(([, type]) => type ?? []);
}
