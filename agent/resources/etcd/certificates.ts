import type { EtcdCertificates } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { ETCD_FOLDER } from "../../../shared/product.ts";
import { kubeadm } from "../kubeadm/run.ts";
import { required } from "../required.ts";
import type { Action } from "../resource.ts";

// The renewal timer reads it too.
const CONFIG = `${ETCD_FOLDER}/kubeadm.yaml`;
// The certificate comes last, as it is the sign that both are there.
const CA_FILES = ["ca.key", "ca.crt"];
const pathOf = (name: string): string => `${ETCD_FOLDER}/pki/etcd/${name}`;

export const etcdCertificates: Action<EtcdCertificates> = {
  guard: async ({ shareCa }) => ({ summary: shareCa ? "share etcd's CA" : "issue certificates for etcd" }),

  async run({ config, names, createCa, shareCa }, context) {
    const { host, inputs } = context;
    await host.write(CONFIG, config, { mode: 0o600 });
    if (!createCa && !(await host.stat(pathOf("ca.crt")))) {
      for (const name of CA_FILES) {
        await host.write(pathOf(name), required(inputs[`etcd.${name}`], "etcd's CA"), { mode: 0o600 });
      }
    }
    // kubeadm keeps what is there already, after checking it.
    for (const name of createCa ? ["etcd-ca", ...names] : names) {
      await kubeadm(["init", "phase", "certs", name, "--config", CONFIG], context);
    }
    if (!shareCa) return;
    for (const name of CA_FILES) context.output(`etcd.${name}`, required(await host.readText(pathOf(name)), name));
  },
};
