import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:tls";
import { expect, it, onTestFinished } from "vitest";
import { createAuthority, issueCredentials } from "../../../shared/tls/issue.ts";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { kubeadmUpgrade } from "./control-plane.ts";

const configOf = (kubernetesVersion, fields) =>
  JSON.stringify({ kind: "ClusterConfiguration", kubernetesVersion, ...fields });

it("upgrades a later control plane from the plan as it is now, which may have changed since the first", async () => {
  const applied = JSON.stringify({ config: configOf("v1.33.4"), manifests: {} });
  let uploaded = "";
  const { certificatePem } = await createAuthority("cluster");
  const files = { "/etc/kubernetes/kkctl/applied.json": applied, "/etc/kubernetes/pki/apiserver.crt": certificatePem };
  const context = scriptedContext(files, async (argv) => {
    if (argv.includes("upload-config")) uploaded = await context.host.readText(argv.at(-1));
    return {};
  });
  const config = configOf("v1.34.3", { scheduler: { extraArgs: { added: "since" } } });
  await kubeadmUpgrade.run({ controlPlane: { config }, first: false }, context);
  expect(uploaded).toMatch(/v1\.34\.3.*since/s);
  expect(context.ran.at(-1)).toContain("upgrade node");
});

it("drops a name from the API server's certificate that left the plan together with the version", async () => {
  const ca = await createAuthority("cluster");
  const issue = (...hosts) => issueCredentials(ca, { role: "node", name: "api" }, { hosts: ["127.0.0.1", ...hosts] });
  const [old, renewed] = [await issue("gone.test", "kept.test"), await issue("kept.test")];
  const server = createServer({ cert: renewed.certificatePem, key: renewed.keyPem }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");

  const named = (version, ...certSANs) => configOf(version, { apiServer: { certSANs } });
  const files = {
    "/etc/kubernetes/kkctl/applied.json": JSON.stringify({ config: named("v1.33.4", "gone.test", "kept.test") }),
    "/etc/kubernetes/pki/ca.crt": ca.certificatePem,
    "/etc/kubernetes/pki/apiserver.crt": old.certificatePem,
  };
  const context = scriptedContext(files, async (argv) => {
    if (!argv.includes("certs")) return {};
    await context.host.write("/etc/kubernetes/kkctl/new-certificate/apiserver.crt", renewed.certificatePem);
    await context.host.write("/etc/kubernetes/kkctl/new-certificate/apiserver.key", renewed.keyPem);
    return {};
  });
  const controlPlane = { config: named("v1.34.3", "kept.test"), address: "127.0.0.1", port: server.address().port };
  await kubeadmUpgrade.run({ controlPlane, first: true }, context);
  const { subjectAltName } = new X509Certificate(await context.host.read("/etc/kubernetes/pki/apiserver.crt"));
  expect(subjectAltName).toContain("kept.test");
  expect(subjectAltName).not.toContain("gone.test");
});

const FLAGS = "/var/lib/kubelet/kubeadm-flags.env";
const NAMED = 'KUBELET_KUBEADM_ARGS="--hostname-override=cp"\n';

it.each([
  ['KUBELET_KUBEADM_ARGS=""\n', NAMED],
  [undefined, NAMED],
  ['KUBELET_KUBEADM_ARGS="--v=2"\n', 'KUBELET_KUBEADM_ARGS="--v=2"\n'],
])("gives kubeadm a file of kubelet flags that has one, where it was %j", async (before, expected) => {
  const { certificatePem } = await createAuthority("cluster");
  const files = { "/etc/kubernetes/pki/apiserver.crt": certificatePem, ...(before && { [FLAGS]: before }) };
  const seen = [];
  const context = scriptedContext(files, async (argv) => {
    if (argv[1] === "upgrade") seen.push(await context.host.readText(FLAGS));
    return {};
  });
  await kubeadmUpgrade.run({ controlPlane: { config: configOf("v1.35.0"), node: "cp" }, first: true }, context);
  expect(seen).toEqual([expected]);
});
