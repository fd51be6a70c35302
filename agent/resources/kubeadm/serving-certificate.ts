import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import type { ControlPlane } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { CA_CERTIFICATE, PKI, RECORDS } from "../../../shared/kubeadm.ts";
import type { Host } from "../../host/host.ts";
import { coversName } from "../../kubernetes/ca.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import { required } from "../required.ts";
import type { ActContext } from "../resource.ts";
import { readApplied } from "./applied.ts";
import { clusterConfigurationOf } from "./cluster-configuration.ts";
import { kubeadmWith, withFields } from "./run.ts";

const CERTIFICATE = `${PKI}/apiserver.crt`;
const WORKSHOP = `${RECORDS}/new-certificate`;

/** Whether the certificate lacks a name that the plan has, or has one that has left the plan. */
export async function servingNamesDiffer(config: string, host: Host): Promise<boolean> {
  const pem = await host.read(CERTIFICATE);
  if (!pem) return true;
  const certificate = new X509Certificate(pem);
  const namesIn = async (text: string): Promise<string[]> =>
    (await clusterConfigurationOf(text)).apiServer?.certSANs ?? [];
  const [wanted, earlier] = [await namesIn(config), await namesIn((await readApplied(host))?.config ?? config)];
  return wanted.some((name) => !coversName(certificate, name)) || earlier.some((name) => !wanted.includes(name));
}

/** The new pair is made aside, so that the API server is never without one. It loads it without a restart. */
export async function renewServingCertificate(spec: ControlPlane, context: ActContext): Promise<void> {
  const { host, files } = context;
  await host.makeFolder(WORKSHOP, 0o700);
  try {
    for (const name of ["ca.crt", "ca.key"]) await host.symlink(`${PKI}/${name}`, `${WORKSHOP}/${name}`);
    const config = await withFields(spec.config, "ClusterConfiguration", { certificatesDir: WORKSHOP });
    await kubeadmWith(config, ["init", "phase", "certs", "apiserver"], context);
    for (const name of ["apiserver.key", "apiserver.crt"]) {
      const mode = name.endsWith(".key") ? 0o600 : 0o644;
      await files.write(`${PKI}/${name}`, required(await host.read(`${WORKSHOP}/${name}`), name), { mode });
    }
  } finally {
    await host.removeTree(WORKSHOP);
  }
  const { fingerprint256 } = new X509Certificate(required(await host.read(CERTIFICATE), CERTIFICATE));
  const wait = {
    ...context,
    what: "the new certificate to be served",
    remedy: "See the API server's log.",
    seconds: 120,
  };
  await waitUntil(wait, async () => {
    const socket = connect({ host: spec.address, port: spec.port, ca: await host.read(CA_CERTIFICATE) });
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(10_000) });
      return socket.getPeerCertificate().fingerprint256 === fingerprint256 ? undefined : "the old one still is";
    } finally {
      socket.destroy();
    }
  });
}
